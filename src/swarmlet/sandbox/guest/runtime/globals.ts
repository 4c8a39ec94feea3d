/** The globals available to a script. The runtime removes all others, and the type checker declares these. */

/** The globals of TypeScript's ESNext library, except `eval` and shared memory. */
export const LANGUAGE_GLOBALS: readonly string[] = `
  globalThis undefined NaN Infinity isFinite isNaN parseFloat parseInt
  decodeURI decodeURIComponent encodeURI encodeURIComponent escape unescape
  Object Function Array Number Boolean String Symbol BigInt Date RegExp Promise Proxy Reflect
  JSON Math Intl Temporal Iterator Map Set WeakMap WeakSet WeakRef DisposableStack AsyncDisposableStack
  Error AggregateError EvalError RangeError ReferenceError SuppressedError SyntaxError TypeError URIError
  ArrayBuffer DataView Int8Array Uint8Array Uint8ClampedArray Int16Array Uint16Array Int32Array Uint32Array
  BigInt64Array BigUint64Array Float16Array Float32Array Float64Array
`.trim().split(/\s+/);

/** Web and Node names. `process` is inert: it has an empty `env` and nothing else. */
export const PLATFORM_GLOBALS: readonly string[] = `
  console performance process Buffer atob btoa structuredClone
  queueMicrotask setTimeout clearTimeout setInterval clearInterval
  AbortController AbortSignal DOMException Event EventTarget
  URL URLSearchParams TextEncoder TextDecoder crypto Crypto CryptoKey SubtleCrypto
  fetch Blob File FormData Headers Request Response
  ReadableStream WritableStream TransformStream TextEncoderStream TextDecoderStream
  CompressionStream DecompressionStream
`.trim().split(/\s+/);
