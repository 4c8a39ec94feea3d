import * as parser from "csv-parse/sync";
import * as stringifier from "csv-stringify/sync";
import type { Provide } from "./catalog.ts";

declare const provide: Provide;

provide(() => ({ "csv-parse/sync": parser, "csv-stringify/sync": stringifier }));
