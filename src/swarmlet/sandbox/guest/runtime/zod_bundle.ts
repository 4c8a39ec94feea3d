/** Prepares zod for freezing. A separate bundle, which `zod.ts` loads on first use. */

import * as classic from "zod";
import * as mini from "zod/mini";
import type { SharedLibrary } from "./realm.ts";

export interface ZodLibrary extends SharedLibrary {
  core: typeof classic.core;
  classic: object;
  mini: object;
}

declare const provide: (library: ZodLibrary) => void;

const { core } = classic;

// zod's JIT generates code from strings, which this process disallows.
core.config({ ...classic.locales.en(), memoizer: core.memoizer(), jitless: true });
const CONFIG = { ...core.globalConfig };

/** A bundled namespace consists of getters. A plain copy is faster, and supports every import form. */
function toModule(namespace: object): object {
  const module: Record<string, unknown> = { ...namespace };
  return Object.assign(module, { z: module, default: module });
}

const REGISTRY = { ...core.globalRegistry };

function resetZod(): void {
  // The registry's other table is keyed by schema, and no schema outlives its run.
  Object.assign(core.globalRegistry, REGISTRY)._idmap.clear();
  for (const key of Reflect.ownKeys(core.globalConfig)) {
    if (!Object.hasOwn(CONFIG, key)) delete (core.globalConfig as Record<PropertyKey, unknown>)[key];
  }
  core.config(CONFIG);
}

/** Returns zod's shared objects, including those behind getters. */
function listZodObjects(): object[] {
  const members = [core, classic, mini].flatMap(Object.values);
  const nested = members.filter((member) => typeof member === "object").flatMap(Object.values);
  const all = [...new Set([...members, ...nested])].filter((member) => member instanceof Object);
  return [
    ...all,
    ...all.filter((member) => typeof member === "function" && "init" in member).flatMap(listPrototypes),
  ];
}

const innerSchema = classic.string();

/** zod populates a class's prototypes on first instantiation, which must precede freezing. */
function listPrototypes(Class: new (definition: object) => { _zod: object }): object[] {
  const instance = new Class({
    ...{
      innerType: innerSchema,
      element: innerSchema,
      keyType: innerSchema,
      valueType: innerSchema,
      in: innerSchema,
      out: innerSchema,
    },
    ...{ shape: {}, entries: {}, options: [], items: [], parts: [], values: [""], getter: () => innerSchema },
    ...{ includes: "", prefix: "", suffix: "", value: 0, mime: [] },
    format: Class.name.includes("BigInt") ? "int64" : "int32",
  });
  return [instance, instance._zod].map(Object.getPrototypeOf);
}

const modules = { classic: toModule(classic), mini: toModule(mini) };
provide({
  core,
  ...modules,
  sharedObjects: [modules, ...listZodObjects()],
  mutableObjects: [core.globalConfig, core.globalRegistry, REGISTRY._idmap],
  reset: resetZod,
});
