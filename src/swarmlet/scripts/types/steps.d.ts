/** The `ctx` of a script that launch-script-run starts. */
export interface DurableContext extends ScriptContext {
  run: ScriptRunContext;
  step: ScriptWorkflowSteps;
}

export interface ScriptRunContext {
  id: string;
  agentId: string;
  args: unknown;
}

/** A step runs once, and a replay finds its result by label, so each label must be unique. */
export interface ScriptWorkflowSteps {
  /** Send a task and wait for it. Returns its output: text or null, or with `outputSchema` the parsed value. */
  agentTask<T = any>(label: string, config?: AgentTaskConfig): Promise<T>;
  /** Run a script. Its return value is in `result`. */
  swarmScript<T = any>(label: string, config: SwarmScriptConfig): Promise<RunEnvelope<T> & { result: T }>;
  /** Call a language model. `result` is text, or with `schema` a value that matches it. */
  rawLlm<T = any>(label: string, config: RawLlmConfig): Promise<{ result: T; model: string }>;
  sleep(label: string, config: SleepConfig): Promise<null>;
  /** Ask the operator, and return the answer. */
  humanInTheLoop<T = any>(label: string, config: HumanInTheLoopConfig): Promise<T>;
}
