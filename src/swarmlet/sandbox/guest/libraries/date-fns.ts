import * as dateFns from "date-fns";
import type { Provide } from "./catalog.ts";

declare const provide: Provide;

provide(() => ({ "date-fns": dateFns }));
