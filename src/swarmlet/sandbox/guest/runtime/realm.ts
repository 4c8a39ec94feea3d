/**
 * Isolates consecutive runs. Shared objects are frozen once. Those that cannot be frozen are compared with a snapshot
 * after each run, and any difference taints the process.
 */

const { getOwnPropertyDescriptor, getPrototypeOf, isExtensible, ownKeys, deleteProperty } = Reflect;

/**
 * Freezing these would disable V8's fast paths for arrays and regular expressions, or break assignment over an
 * inherited property, as in `this.name = "MyError"` and `counts["constructor"] = 1`.
 */
const UNFROZEN = [
  Error,
  ...[Object, Function, Array, RegExp, Promise, Map, Set, Date, BigInt].map(({ prototype }) => prototype),
  ...[Error, AggregateError, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError]
    .map(({ prototype }) => prototype),
];

/** Returns a function that tests whether `object` is unchanged. It calls nothing that a script can patch. */
function createChangeCheck(object: object): () => boolean {
  const prototype = getPrototypeOf(object);
  const keys = ownKeys(object);
  const saved = keys.map((key) => getOwnPropertyDescriptor(object, key)!);
  return () => {
    if (!isExtensible(object) || getPrototypeOf(object) !== prototype) return false;
    if (ownKeys(object).length !== keys.length) return false;
    for (let index = 0; index < keys.length; index++) {
      const expected = saved[index], actual = getOwnPropertyDescriptor(object, keys[index]);
      if (
        !actual || actual.value !== expected.value || actual.get !== expected.get ||
        actual.set !== expected.set ||
        actual.writable !== expected.writable || actual.enumerable !== expected.enumerable
      ) return false;
    }
    return true;
  };
}

/** `Object.freeze` does not protect the entries of a Map or Set. */
function createEntriesCheck(collection: Set<unknown> | Map<unknown, unknown>): () => boolean {
  const saved = [...collection.values()];
  return () => collection.size === saved.length && [...collection.values()].every((v, i) => v === saved[i]);
}

/** The objects of a library that all runs share. */
export interface SharedLibrary {
  sharedObjects: object[];
  /** The objects that are not frozen, and that `reset` restores after each run. */
  mutableObjects?: object[];
  reset?(): void;
}

class Realm {
  readonly #checks: (() => boolean)[] = [];
  readonly #resets: (() => void)[] = [];
  readonly #visited = new WeakSet<object>();
  #globals = new Set<string | symbol>();
  #globalPrototype: object | null = null;
  #isTainted = false;

  /** Freezes every object that is reachable from the globals and `sharedObjects`. */
  freezeGlobals(sharedObjects: object[]): void {
    this.#globals = new Set(ownKeys(globalThis));
    this.#globalPrototype = getPrototypeOf(globalThis);
    this.#checks.push(...UNFROZEN.map(createChangeCheck));
    this.#freezeReachable(sharedObjects, [globalThis, ...UNFROZEN]);
  }

  /**
   * Calls `load`, and freezes the library that it returns. A script may be running. If it has changed a built-in or
   * added a global, it could influence the library or the freezing, so the realm stays tainted. So it does if `load`
   * throws, as on a stack overflow.
   */
  addLibrary<T extends SharedLibrary>(load: () => T): T {
    const wasTainted = !this.#hasIntactBuiltins() || ownKeys(globalThis).length !== this.#globals.size;
    this.#isTainted = true;
    const library = load(), { sharedObjects, mutableObjects = [], reset } = library;
    this.#checks.push(...mutableObjects.map(createChangeCheck));
    if (reset) this.#resets.push(reset);
    this.#freezeReachable(sharedObjects, mutableObjects);
    if (!wasTainted) this.#isTainted = !this.#deleteAddedGlobals();
    return library;
  }

  /** Reverts the last run's changes. Returns false if the realm is tainted. */
  restore(): boolean {
    try {
      for (let index = 0; index < this.#resets.length; index++) this.#resets[index]();
      return this.#hasIntactBuiltins() && this.#deleteAddedGlobals();
    } catch {
      return false;
    }
  }

  #hasIntactBuiltins(): boolean {
    if (this.#isTainted) return false;
    for (let index = 0; index < this.#checks.length; index++) if (!this.#checks[index]()) return false;
    return isExtensible(globalThis) && getPrototypeOf(globalThis) === this.#globalPrototype;
  }

  /** Returns false if one cannot be deleted. */
  #deleteAddedGlobals(): boolean {
    const keys = ownKeys(globalThis);
    return keys.length === this.#globals.size ||
      keys.every((key) => this.#globals.has(key) || deleteProperty(globalThis, key));
  }

  #freezeReachable(sharedObjects: object[], mutableObjects: object[]): void {
    const mutable = new Set(mutableObjects);
    const pending = new Set<object | null | undefined>([...mutable, ...sharedObjects]);
    // `forEach` also visits the added objects. V8 would optimize a `for` loop, which takes longer than running it.
    pending.forEach((object) => {
      if (!object || this.#visited.has(object)) return;
      this.#visited.add(object);
      pending.add(getPrototypeOf(object));
      ownKeys(object).forEach((key) => {
        const { value, get, set } = getOwnPropertyDescriptor(object, key)!;
        if (typeof value === "function" || typeof value === "object") pending.add(value);
        else if (value === undefined) pending.add(get).add(set);
      });
      if (!mutable.has(object)) this.#freezeObject(object);
    });
  }

  #freezeObject(object: object): void {
    if (object instanceof Set || object instanceof Map) this.#checks.push(createEntriesCheck(object));
    // Matching writes to a RegExp's `lastIndex`.
    if (object instanceof RegExp || ArrayBuffer.isView(object)) Object.seal(object);
    else Object.freeze(object);
  }
}

export const realm = new Realm();
