/** The libraries that a script may import. The runtime and the type checker both load them on first use. */

export type LibraryBundle = "crypto" | "csv" | "date-fns" | "node" | "yaml";

export interface Library {
  /** The bundle of `libraries/` that provides the module. */
  bundle: LibraryBundle;
  /** The checker's declaration file. Its first directory is the npm package, or `node` for `types/node`. */
  types: string;
}

export const LIBRARIES: Readonly<Record<string, Library>> = {
  "yaml": { bundle: "yaml", types: "/yaml/dist/index.d.ts" },
  "csv-parse/sync": { bundle: "csv", types: "/csv-parse/lib/sync.d.ts" },
  "csv-stringify/sync": { bundle: "csv", types: "/csv-stringify/lib/sync.d.ts" },
  "date-fns": { bundle: "date-fns", types: "/date-fns/index.d.ts" },
  "node:buffer": { bundle: "node", types: "/node/buffer.d.ts" },
  "node:crypto": { bundle: "crypto", types: "/node/crypto.d.ts" },
  "node:path": { bundle: "node", types: "/node/path.d.ts" },
  "node:url": { bundle: "node", types: "/node/url.d.ts" },
};

/** The key in `LIBRARIES` of each import specifier. Node's modules may omit their prefix. */
export const LIBRARY_NAMES: ReadonlyMap<string, string> = new Map(
  Object.keys(LIBRARIES).flatMap((name) => [[name, name], [name.replace("node:", ""), name]]),
);

/** What the runtime gives to a bundle. */
export interface LibraryHost {
  /** Throws if `material` is a secret's placeholder, which would give a wrong signature. */
  rejectPlaceholders(material: unknown, isKey: boolean): void;
}

/** What a bundle passes to `provide`. It returns the exports of its modules, by key in `LIBRARIES`. */
export type CreateModules = (host: LibraryHost) => Record<string, object>;
export type Provide = (createModules: CreateModules) => void;
