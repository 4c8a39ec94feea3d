/** `awk`: loads a program's inputs, runs it, and writes its outputs. */

import { Machine, MissingInput } from "../awk/machine.ts";
import { joinStatements, ProgramCompiler, ProgramExit } from "../awk/statements.ts";
import { Tokens } from "../awk/tokens.ts";
import { parseInput } from "../awk/values.ts";
import { CommandError, createCommand, type Invocation, parseOptions } from "../invocation.ts";
import { decodeBytes, encodeText } from "../text.ts";

type Phase = "BEGIN" | "main" | "END" | "done";

async function loadInput({ invocation, inputs }: Machine, { key, source, isCommand }: MissingInput) {
  if (isCommand) inputs.set(key, decodeBytes((await invocation.runCommand(`{ ${source}\n}`, {})).bytes));
  else inputs.set(key, await invocation.readText(source).catch((error) => error));
}

async function runProgram(source: string, machine: Machine): Promise<void> {
  const program = new ProgramCompiler(new Tokens(source), machine).compileProgram();
  const [runBegin, runMain, runEnd] = [program.BEGIN, program.main, program.END].map(joinStatements);

  /** Runs `BEGIN`, one record or `END`, and returns the phase that follows. */
  function runStep(phase: Phase): Phase {
    try {
      if (phase === "END") return runEnd(), "done";
      if (phase === "BEGIN") return runBegin(), program.main.length || program.END.length ? "main" : "done";
      const record = machine.readMainRecord();
      if (record === undefined) return "END";
      machine.setField(0, record);
      return runMain(), "main";
    } catch (error) {
      if (!(error instanceof ProgramExit)) throw error;
      machine.invocation.exitCode = error.exitCode ?? machine.invocation.exitCode;
      return phase === "END" ? "done" : "END";
    }
  }

  // A checkpoint copies every array, so one is taken only after input was missing.
  let checkpoint = { phase: "BEGIN" as Phase, restore: machine.createCheckpoint() },
    stepCount = 0,
    replayCount = 0;
  for (let { phase } = checkpoint; phase !== "done";) {
    try {
      phase = runStep(phase);
      if (++stepCount !== replayCount) continue;
      checkpoint = { phase, restore: machine.createCheckpoint() };
      stepCount = replayCount = 0;
    } catch (error) {
      if (!(error instanceof MissingInput)) throw error;
      await loadInput(machine, error);
      checkpoint.restore();
      [phase, replayCount, stepCount] = [checkpoint.phase, stepCount + 1, 0];
    }
  }
}

async function writeOutputs(machine: Machine, invocation: Invocation): Promise<void> {
  machine.closeOutputs();
  for (const { target, mode, text } of machine.closedOutputs) {
    if (mode === "|") {
      const { bytes } = await invocation.runCommand(`{ ${target}\n}`, { stdin: encodeText(text) });
      invocation.writeBytes(bytes);
    } else await invocation.writeFile(target, text, mode === ">>");
  }
}

export const awk = createCommand("awk", async (args, invocation) => {
  const syntax = "F,field-separator= v,assign= f,file=";
  const { sequence, operands } = parseOptions(args, syntax, { stopAtOperand: true });
  const programTexts = [];
  for (const [name, file] of sequence) if (name === "f") programTexts.push(await invocation.readText(file));
  const source = programTexts.length ? programTexts.join("\n") : operands.shift();
  if (source === undefined) throw new CommandError("missing program");
  const machine = new Machine(invocation, new Map());
  for (const [name, value] of Object.entries(invocation.context.exportedEnv ?? {})) {
    machine.getGlobal("ENVIRON").getArray().set(name, parseInput(value));
  }
  ["awk", ...operands].forEach((word, index) =>
    machine.getGlobal("ARGV").getArray().set(`${index}`, parseInput(word))
  );
  machine.getGlobal("ARGC").value = operands.length + 1;
  for (const [name, value] of sequence) {
    if (name !== "f") machine.assignGlobal(name === "F" ? `FS=${value}` : value);
  }
  try {
    await runProgram(source, machine);
  } catch (error) {
    if (!(error instanceof CommandError)) throw error;
    invocation.reportError(error);
  }
  if (invocation.exitCode !== 126) await writeOutputs(machine, invocation);
}, 2);
