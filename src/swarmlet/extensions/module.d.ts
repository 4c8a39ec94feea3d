import type { SwarmSdk } from "swarm-sdk";
import type { output, ZodType } from "zod";

export type PreResult<Modify> =
  | { action: "continue" }
  | { action: "modify"; data: Modify }
  | { action: "block"; reason: string };

/** Rejects the event. Its caller receives `reason`. */
export function block(reason: string): { action: "block"; reason: string };
/** Changes the event, for later handlers and for the swarm. */
export function modify<Modify>(data: Modify): { action: "modify"; data: Modify };

export type Runtime = "api" | "worker";

export interface ExtensionManifest {
  $schema?: string;
  name: string;
  description: string;
  version: string;
  runtime: Runtime;
  assets: {
    hooks: string;
    skills?: readonly string[];
    workflows?: readonly string[];
    schedules?: readonly string[];
  };
  homepage?: string;
  author?: string;
  config?: ZodType;
}

export interface ExtensionState {
  get<T = any>(key: string): Promise<T | null>;
  set(key: string, value: unknown): Promise<void>;
  incr(key: string, by?: number): Promise<number>;
  del(key: string): Promise<void>;
}

export type ExtensionLogger = Record<"debug" | "info" | "warn" | "error", (message: string, data?: unknown) => void>;

export interface ApiCtx<Config = Record<string, any>> {
  config: Config;
  state: ExtensionState;
  /** The script SDK, as `ext:<name>` with a lead's permissions. Check each result's `success`. */
  swarm: SwarmSdk;
  log: ExtensionLogger;
  /** Fires when the handler times out. */
  signal: AbortSignal;
  event: {
    /** Identical across redeliveries of one event. */
    id: string;
    name: keyof SwarmEventMap;
    at: string;
    extension: { id: string; version: number };
    /** The hooks and follow-ups that led to this event, oldest first. */
    causes: string[];
    /** True in a dry run, a backtest or shadow mode, where the handler's writes are not executed. */
    dryRun: boolean;
  };
}

export type WorkerCtx<Config = Record<string, any>> = Omit<ApiCtx<Config>, "swarm">;
export type CtxFor<M> = M extends { config: infer Schema extends ZodType } ? ApiCtx<output<Schema>> : ApiCtx;

export interface ExtensionApi<M = ExtensionManifest> {
  on<Name extends keyof SwarmEventMap>(
    event: Name,
    handler: (
      event: SwarmEventMap[Name]["event"],
      ctx: CtxFor<M>,
    ) => SwarmEventMap[Name]["result"] | Promise<SwarmEventMap[Name]["result"]>,
    options?: {
      /** Lower values run first. Defaults to the extension's priority. */
      priority?: number;
      /**
       * With "block", a pre handler that fails rejects the event. The event reference gives each event's
       * default.
       */
      onError?: "continue" | "block";
    },
  ): void;
}

export type SwarmExtension<M = ExtensionManifest> = (api: ExtensionApi<M>) => void;

export interface HooksModule {
  default: (api: never) => unknown;
  config?: ZodType;
}

export type AgentTask = Task;
export type ActiveSession = Session;
export type TaskCreateOrigin = TaskCreateEvent["origin"];
export type HeartbeatClassification = HeartbeatRemediateEvent["classification"];
export type HeartbeatAction = HeartbeatRemediateEvent["proposedAction"];

/** Fields that only agent-swarm sets. They are always undefined, and are declared so that ported hooks compile. */
export type NeverSet =
  & Partial<Record<`agentmail${"Inbox" | "Message" | "Thread"}Id` | `mention${"Message" | "Channel"}Id`, string>>
  & Partial<Record<"sourceTaskId" | "dispatchedByTaskId" | "slackTriggerMessageTs" | "routingSource", string>>
  & Partial<Record<"onDependencyFailed" | "profile" | "modelGroup", string>>
  & Partial<Record<`inheritParent${"OutputSchema" | "Requester" | "RoutingAffinity" | "FollowUpConfig" | "Metadata"}`, boolean>>
  & Partial<Record<"bypassTrackerContextDedup" | "overrideSlackContext" | "slackReplySent" | "wasPaused", boolean>>
  & Partial<Record<"routingAffinity" | "slackParticipants" | "fallbackHops", unknown>>
  & {
    metadata?: Record<string, unknown>;
    /** Undefined in the options of a new task. A stored task has its status. */
    status?: string;
  };
