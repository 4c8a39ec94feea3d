import * as yaml from "yaml";
import type { Provide } from "./catalog.ts";

declare const provide: Provide;

provide(() => ({ yaml }));
