/** `ctx.swarm.config`. A value enters the sandbox only when the script asks for it by its key. */

import { Buffer } from "node:buffer";
import { callBlocking } from "./pipe.ts";
import { Redacted } from "./stdlib.ts";

/** The server's `ScriptValue`. */
interface ScriptValue {
  value?: string;
  isSecret?: boolean;
  keyMaterialError?: string;
}

/** For each config object, the placeholders that it has returned, with the error for using each as a key. */
const placeholderErrors = new WeakMap<object, Map<string, string>>();

export function createConfig(values: Record<string, string>): object {
  let cache: Map<string, object | undefined> | undefined;
  const config: Record<string, unknown> = {
    get(key: unknown) {
      if (typeof key !== "string") throw new TypeError("ctx.swarm.config.get takes a key, as a string.");
      cache ??= new Map();
      if (!cache.has(key)) cache.set(key, readValue(config, key));
      return cache.get(key);
    },
  };
  for (const name in values) {
    config[name] = Redacted.make(values[name], { type: "system", isSecret: name === "apiKey" });
  }
  return config;
}

function readValue(config: object, key: string): object | undefined {
  const { value, isSecret = false, keyMaterialError } = callBlocking<ScriptValue>("ctx.swarm.config.get", {
    key,
  });
  if (value === undefined) return undefined;
  if (keyMaterialError) {
    placeholderErrors.set(config, (placeholderErrors.get(config) ?? new Map()).set(value, keyMaterialError));
  }
  return Redacted.make(value, { type: "user", isSecret });
}

/** Throws if `material` contains a placeholder from `config`: as text, or decoded as if it were base64 or hex. */
export function rejectPlaceholders(config: object, material: unknown, isKey: boolean): void {
  for (const [placeholder, message] of placeholderErrors.get(config) ?? []) {
    const bytes = toBytes(material);
    const isEmptyKey = isKey && !bytes.length;
    if (isEmptyKey || bytes.includes(placeholder) || bytes.includes(placeholder, 0, "base64")) {
      throw new TypeError(message);
    }
  }
}

function toBytes(material: unknown): Buffer {
  if (ArrayBuffer.isView(material)) {
    return Buffer.from(material.buffer, material.byteOffset, material.byteLength);
  }
  if (material instanceof ArrayBuffer) return Buffer.from(material);
  return Buffer.from(JSON.stringify(material) ?? "");
}

/** Makes Web Crypto and `atob` throw for a placeholder, which would give a wrong signature or an obscure error. */
export function installKeyMaterialChecks(getConfig: () => object): void {
  const subtle = SubtleCrypto.prototype;
  for (const name of ["importKey", "digest"] as const) {
    const original = subtle[name];
    Object.defineProperty(subtle, name, {
      async value(this: SubtleCrypto, ...args: unknown[]) {
        rejectPlaceholders(getConfig(), args[1], name === "importKey");
        return await Reflect.apply(original, this, args);
      },
    });
  }
  const decodeBase64 = atob;
  globalThis.atob = (text) => {
    rejectPlaceholders(getConfig(), text, false);
    return decodeBase64(text);
  };
}
