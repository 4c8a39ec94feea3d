export type Buffer = globalThis.Buffer;
export const Buffer: typeof globalThis.Buffer;
export type Blob = globalThis.Blob;
export const Blob: typeof globalThis.Blob;
export type File = globalThis.File;
export const File: typeof globalThis.File;
export const atob: typeof globalThis.atob;
export const btoa: typeof globalThis.btoa;
export * as default from "./buffer.ts";
