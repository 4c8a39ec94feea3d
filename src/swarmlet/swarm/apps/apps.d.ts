/** Each stored app, by its id. An app, model or query that is not named by a literal has untyped rows. */
export interface SwarmApps {}

export type AppRow<A extends string, M extends string> = AppPart<A, "models", M>["row"];
export type AppPart<A, Group, Name> = string extends A ? UntypedAppPart
  : string extends Name ? UntypedAppPart
  : Name extends keyof AppParts<A, Group> ? Extract<AppParts<A, Group>[Name], AnyAppPart>
  : UntypedAppPart;
export type AppPartName<A, Group, Name> = string extends A ? Name
  : string extends Name ? Name
  : A extends keyof SwarmApps ? Name extends keyof AppParts<A, Group> ? Name : keyof AppParts<A, Group>
  : Name;
export type AppParts<A, Group> = A extends keyof SwarmApps ? SwarmApps[A][Group & keyof SwarmApps[A]] : {};
export type AppModelArgs<A, M> = { appId: A; model: AppPartName<A, "models", M> };
export type AppRowId = { rowId: string } | { id: string };
export type AppValues<A, M> = AppPart<A, "models", M>["input"];
export type AppSort<Row> = keyof Row & string | `${keyof Row & string}:${"asc" | "desc"}`;
/** Fields that an error response can include. */
export type AppIssues = { issues?: { path: string; message: string }[]; missingParams?: string[] };
/** `input` is a model's values, or a query's `{params}`. */
export type AnyAppPart = { row: unknown; input: unknown };
export type UntypedAppPart = { row: Record<string, any>; input: Record<string, any> };
