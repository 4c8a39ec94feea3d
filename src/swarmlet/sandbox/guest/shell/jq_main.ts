/** A bundle of its own, for the commands `jq` and `yq`: jq as WebAssembly, and a YAML library. */

import { loadJq } from "jq-wasm/inline";
import { parseAllDocuments, stringify } from "yaml";

const library = { loadJq, parseAllDocuments, stringify };

export type JqLibrary = typeof library;

declare const provide: (library: JqLibrary) => void;

provide(library);
