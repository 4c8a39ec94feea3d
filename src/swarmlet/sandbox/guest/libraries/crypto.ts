/** The hashes, key derivation and random values of `node:crypto`. Random values derive from the run's seed. */

import type { Buffer as NodeBuffer } from "node:buffer";
import { hkdf } from "@noble/hashes/hkdf.js";
import { hmac } from "@noble/hashes/hmac.js";
import { md5, ripemd160, sha1 } from "@noble/hashes/legacy.js";
import { pbkdf2 } from "@noble/hashes/pbkdf2.js";
import { sha224, sha256, sha384, sha512 } from "@noble/hashes/sha2.js";
import { sha3_256, sha3_384, sha3_512 } from "@noble/hashes/sha3.js";
import type { CHash } from "@noble/hashes/utils.js";
import type { LibraryHost, Provide } from "./catalog.ts";

declare const provide: Provide;
declare const Buffer: typeof NodeBuffer;

type Data = string | ArrayBuffer | ArrayBufferView;
type Encoding = NodeJS.BufferEncoding;
type HashState = { update(bytes: Uint8Array): unknown; digest(): Uint8Array; clone(): HashState };

const ALGORITHMS = new Map<string, CHash>(Object.entries({
  md5,
  ripemd160,
  sha1,
  sha224,
  sha256,
  sha384,
  sha512,
  "sha3-256": sha3_256,
  "sha3-384": sha3_384,
  "sha3-512": sha3_512,
}));
/** The limit of one call of `getRandomValues`. */
const MAX_RANDOM_BYTES = 65_536;
const RANDOM_INT_BYTES = 6, RANDOM_INT_RANGE = 2 ** (8 * RANDOM_INT_BYTES);

let host: LibraryHost;

function getAlgorithm(name: string): CHash {
  const algorithm = ALGORITHMS.get(String(name).toLowerCase().replace(/^sha-/, "sha"));
  if (algorithm) return algorithm;
  throw new TypeError(
    `Unknown hash algorithm "${name}". The algorithms are: ${[...ALGORITHMS.keys()].join(", ")}.`,
  );
}

function toBytes(data: Data, encoding?: Encoding): NodeBuffer {
  if (typeof data === "string") return Buffer.from(data, encoding);
  if (ArrayBuffer.isView(data)) return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer) return Buffer.from(data);
  throw new TypeError(`node:crypto takes a string or bytes, not ${data === null ? null : typeof data}.`);
}

/** Like `toBytes`, but rejects the placeholder of a secret. */
function toInput(data: Data, { encoding, isKey = false }: { encoding?: Encoding; isKey?: boolean } = {}) {
  const bytes = toBytes(data, encoding);
  host.rejectPlaceholders(bytes, isKey);
  return bytes;
}

class Hash {
  readonly #state: HashState;

  constructor(state: HashState) {
    this.#state = state;
  }

  update(data: Data, encoding?: Encoding): this {
    this.#state.update(toInput(data, { encoding }));
    return this;
  }

  digest(encoding?: Encoding | "buffer"): NodeBuffer | string {
    const bytes = Buffer.from(this.#state.digest());
    return encoding && encoding !== "buffer" ? bytes.toString(encoding) : bytes;
  }

  copy(): Hash {
    return new Hash(this.#state.clone());
  }
}

const createHash = (algorithm: string) => new Hash(getAlgorithm(algorithm).create());

function randomBytes(size: number): NodeBuffer {
  const bytes = Buffer.alloc(size);
  for (let start = 0; start < size; start += MAX_RANDOM_BYTES) {
    crypto.getRandomValues(bytes.subarray(start, start + MAX_RANDOM_BYTES));
  }
  return bytes;
}

function randomInt(first: number, second?: number): number {
  const [min, max] = second === undefined ? [0, first] : [first, second], range = max - min;
  if (![min, max].every(Number.isSafeInteger) || range < 1 || range >= RANDOM_INT_RANGE) {
    throw new RangeError(
      `randomInt takes integers with 0 < max - min < 2^48, not min ${min} and max ${max}.`,
    );
  }
  // Values above the last multiple of `range` are discarded, because they would bias the result.
  while (true) {
    const value = randomBytes(RANDOM_INT_BYTES).readUIntBE(0, RANDOM_INT_BYTES);
    if (value < RANDOM_INT_RANGE - RANDOM_INT_RANGE % range) return min + value % range;
  }
}

function timingSafeEqual(first: Data, second: Data): boolean {
  const [a, b] = [toBytes(first), toBytes(second)];
  if (a.length !== b.length) {
    throw new RangeError(
      `timingSafeEqual takes inputs of equal length, not ${a.length} and ${b.length} bytes.`,
    );
  }
  return a.reduce((difference, byte, index) => difference | byte ^ b[index], 0) === 0;
}

const exported = {
  createHash,
  createHmac: (algorithm: string, key: Data) =>
    new Hash(hmac.create(getAlgorithm(algorithm), toInput(key, { isKey: true }))),
  hash: (algorithm: string, data: Data, encoding: Encoding | "buffer" = "hex") =>
    createHash(algorithm).update(data).digest(encoding),
  getHashes: () => [...ALGORITHMS.keys()],
  pbkdf2Sync: (password: Data, salt: Data, iterations: number, length: number, algorithm: string) =>
    Buffer.from(
      pbkdf2(getAlgorithm(algorithm), toInput(password, { isKey: true }), toInput(salt), {
        c: iterations,
        dkLen: length,
      }),
    ),
  hkdfSync: (algorithm: string, key: Data, salt: Data, info: Data, length: number) =>
    hkdf(getAlgorithm(algorithm), toInput(key, { isKey: true }), toInput(salt), toInput(info), length).slice()
      .buffer,
  timingSafeEqual,
  randomBytes,
  randomInt,
  randomUUID: () => crypto.randomUUID(),
  getRandomValues: (array: Uint8Array<ArrayBuffer>) => crypto.getRandomValues(array),
  subtle: crypto.subtle,
  webcrypto: crypto,
};

provide((libraryHost) => (host = libraryHost, { "node:crypto": exported }));
