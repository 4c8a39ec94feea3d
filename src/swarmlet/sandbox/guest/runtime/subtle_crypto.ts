/**
 * Makes `crypto.subtle` replayable in a journaled run. Its operations complete in call order, not in the thread
 * pool's, and the journal records each output that depends on native randomness.
 */

import { isPinned } from "./determinism.ts";
import type { ExecutionContext } from "./context.ts";

type Method = (...args: unknown[]) => Promise<unknown>;

/** By method, the index of its algorithm parameter. */
const ALGORITHM_INDEX: Record<string, number> = { sign: 0, encrypt: 0, wrapKey: 3 };
const DETERMINISTIC_ALGORITHM = /^(AES-|HMAC$|ED25519$|RSASSA-PKCS1|CHACHA20|KMAC)/i;
/** These generate a random shared secret together with a ciphertext. */
const UNSUPPORTED_METHODS = ["encapsulateKey", "encapsulateBits"];

/** The state of one run. */
class Operations {
  #previous: Promise<unknown> = Promise.resolve();
  #recordedCount = 0;

  constructor(private readonly context: ExecutionContext, private readonly native: Record<string, Method>) {}

  async call(name: string, args: unknown[]): Promise<unknown> {
    if (UNSUPPORTED_METHODS.includes(name)) {
      const message = `crypto.subtle.${name} cannot be replayed, so a journaled run cannot call it.`;
      throw new DOMException(message, "NotSupportedError");
    }
    if (name === "generateKey") return await this.#generateKey(args);
    const isRandomized = name in ALGORITHM_INDEX && !isDeterministic(args[ALGORITHM_INDEX[name]]);
    const output = this.#callInOrder(name, ...args);
    if (!isRandomized) return await output;
    const encoded = await this.#record(
      output.then((bytes) => new Uint8Array(bytes as ArrayBuffer).toBase64()),
    );
    return Uint8Array.fromBase64(encoded).buffer;
  }

  /** The native call starts at once, since it copies its input then. Only its completion is ordered. */
  #callInOrder(name: string, ...args: unknown[]): Promise<unknown> {
    const result = Reflect.apply(this.native[name], crypto.subtle, args);
    this.#previous = Promise.allSettled([this.#previous, result]).then(() => {});
    return this.#previous.then(() => result);
  }

  async #record<T>(pending: Promise<T>): Promise<T> {
    const index = this.#recordedCount++;
    return (await this.context.calls.startCall("crypto.subtle", { index, value: await pending }) as {
      value: T;
    })
      .value;
  }

  async #generateKey([algorithm, extractable, usages]: unknown[]): Promise<unknown> {
    const generated = await this.#callInOrder("generateKey", algorithm, true, usages) as
      | CryptoKey
      | CryptoKeyPair;
    const keys = generated instanceof CryptoKey ? [generated] : [generated.publicKey, generated.privateKey];
    // One entry, so that a crash cannot separate the two halves of a pair.
    const jwks = await this.#record(
      Promise.all(keys.map((key) => this.#callInOrder("exportKey", "jwk", key))),
    );
    const restored = await Promise.all(
      keys.map(({ algorithm, type, usages }, index) =>
        this.#callInOrder(
          "importKey",
          "jwk",
          jwks[index],
          algorithm,
          type === "public" || extractable,
          usages,
        )
      ),
    );
    return generated instanceof CryptoKey ? restored[0] : { publicKey: restored[0], privateKey: restored[1] };
  }
}

function isDeterministic(algorithm: unknown): boolean {
  return DETERMINISTIC_ALGORITHM.test(String((algorithm as Algorithm | undefined)?.name ?? algorithm));
}

/** Must run before the built-ins are frozen. */
export function installReplayableCrypto(getContext: () => ExecutionContext): void {
  const prototype = SubtleCrypto.prototype as unknown as Record<string, Method>;
  const native: Record<string, Method> = {},
    operationsByContext = new WeakMap<ExecutionContext, Operations>();
  for (const name of Object.getOwnPropertyNames(prototype)) {
    if (name === "constructor") continue;
    native[name] = prototype[name];
    prototype[name] = function (...args) {
      if (!isPinned()) return Reflect.apply(native[name], this, args);
      const context = getContext();
      if (!operationsByContext.has(context)) {
        operationsByContext.set(context, new Operations(context, native));
      }
      return operationsByContext.get(context)!.call(name, args);
    };
  }
}
