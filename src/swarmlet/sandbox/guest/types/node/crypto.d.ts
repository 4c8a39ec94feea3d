export type BinaryLike = string | ArrayBuffer | ArrayBufferView;
export type BinaryToTextEncoding = "hex" | "base64" | "base64url" | "binary" | "latin1";

export interface Hash {
  update(data: BinaryLike, encoding?: string): this;
  digest(): Buffer;
  digest(encoding: BinaryToTextEncoding): string;
  copy(): Hash;
}
export type Hmac = Hash;

export function createHash(algorithm: string): Hash;
export function createHmac(algorithm: string, key: BinaryLike): Hmac;
export function hash(algorithm: string, data: BinaryLike, encoding?: BinaryToTextEncoding): string;
export function hash(algorithm: string, data: BinaryLike, encoding: "buffer"): Buffer;
export function getHashes(): string[];
export function pbkdf2Sync(password: BinaryLike, salt: BinaryLike, iterations: number, length: number, algorithm: string): Buffer;
export function hkdfSync(algorithm: string, key: BinaryLike, salt: BinaryLike, info: BinaryLike, length: number): ArrayBuffer;
export function timingSafeEqual(a: ArrayBufferView, b: ArrayBufferView): boolean;
export function randomBytes(size: number): Buffer;
export function randomInt(max: number): number;
export function randomInt(min: number, max: number): number;
export const randomUUID: Crypto["randomUUID"];
export const getRandomValues: Crypto["getRandomValues"];
export const subtle: SubtleCrypto;
export const webcrypto: Crypto;
export * as default from "./crypto.ts";
