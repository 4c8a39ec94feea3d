/** Compiles awk's statements, rules and functions to closures. */

import { UnsupportedError } from "../invocation.ts";
import { ExpressionCompiler } from "./expressions.ts";
import { getArray } from "./functions.ts";
import type { Output } from "./machine.ts";
import { type Expression, toBoolean, toNumber, UNSET, type Value, Variable } from "./values.ts";

type Jump = "break" | "continue" | "next" | { returned: Value } | void;
export type Statement = () => Jump;

/** Thrown by `exit`. */
export class ProgramExit {
  constructor(readonly exitCode: number | undefined) {}
}

export const joinStatements = (statements: Statement[]): Statement => () => {
  for (const statement of statements) {
    const jump = statement();
    if (jump) return jump;
  }
};

/** `startIteration` prepares an iteration, and returns whether there is one. */
function runLoop(body: Statement, startIteration: (isFirst: boolean) => boolean): Jump {
  for (let isFirst = true; startIteration(isFirst); isFirst = false) {
    const jump = body();
    if (jump && jump !== "continue") return jump === "break" ? undefined : jump;
  }
}

export class ProgramCompiler extends ExpressionCompiler {
  compileProgram() {
    const { tokens, machine } = this,
      program: Record<"BEGIN" | "main" | "END", Statement[]> = { BEGIN: [], main: [], END: [] };
    const printRecord = () =>
      machine.write(machine.toText(machine.getField(0)) + machine.getGlobalText("ORS"));
    while (this.#skipTerminators(), tokens.current) {
      const phase = tokens.accept("BEGIN", "END") as "BEGIN" | "END" | undefined;
      if (phase) program[phase].push(this.#compileBlock());
      else if (tokens.accept("function", "func")) this.#compileFunction();
      else {
        const selects = tokens.current === "{" ? () => true : this.#compileSelector();
        const action = tokens.current === "{" ? this.#compileBlock() : printRecord;
        program.main.push(() => selects() ? action() : undefined);
      }
    }
    const [undefinedName] = this.calledNames.difference(this.userFunctions);
    if (undefinedName) throw new UnsupportedError(`the function '${undefinedName}'`);
    return program;
  }

  #skipTerminators(): void {
    while (this.tokens.accept("\n", ";"));
  }

  #compileSelector(): () => boolean {
    const [start, end] = this.compileList();
    // A global, so that checkpoints include it. No program can spell its name.
    const isInRange = this.machine.getGlobal(`range ${this.tokens.remainingSource.length}`);
    return () => {
      if (isInRange.value !== 1 && !toBoolean(start.get())) return false;
      if (end) isInRange.value = Number(!toBoolean(end.get()));
      return true;
    };
  }

  #compileFunction(): void {
    const { tokens, machine } = this, name = tokens.advance(), parameters: string[] = [];
    tokens.expect("(");
    while (tokens.current && !tokens.accept(")")) if (!tokens.accept(",")) parameters.push(tokens.advance());
    tokens.skipNewlines();
    this.parameters = parameters;
    const body = this.#compileBlock();
    this.parameters = [];
    this.userFunctions.set(name, (args) => {
      const callerLocals = machine.locals;
      machine.locals = parameters.map((_, index) => args[index] ?? new Variable());
      const jump = body();
      machine.locals = callerLocals;
      if (typeof jump === "string") throw new UnsupportedError(`'${jump}' in a function`);
      return jump ? jump.returned : UNSET;
    });
  }

  #compileBlock(): Statement {
    const statements = [];
    this.tokens.expect("{");
    while (this.#skipTerminators(), !this.tokens.accept("}")) statements.push(this.#compileStatement());
    return joinStatements(statements);
  }

  get #isAtStatementEnd(): boolean {
    return /^[;\n}]?$/.test(this.tokens.current);
  }

  #compileCondition(): () => boolean {
    this.tokens.expect("(");
    const [condition] = this.compileEnclosedList(")");
    return () => toBoolean(condition.get());
  }

  #compileStatement(): Statement {
    const { tokens } = this;
    tokens.skipNewlines();
    if (tokens.current === "{") return this.#compileBlock();
    if (tokens.accept(";")) return () => {};
    if (tokens.accept("for")) return this.#compileFor();
    if (tokens.accept("if")) {
      const test = this.#compileCondition(), whenTrue = this.#compileStatement();
      this.#skipTerminators();
      const whenFalse = tokens.accept("else") ? this.#compileStatement() : undefined;
      return () => test() ? whenTrue() : whenFalse?.();
    }
    if (tokens.accept("while")) {
      const test = this.#compileCondition(), body = this.#compileStatement();
      return () => runLoop(body, test);
    }
    if (tokens.accept("do")) {
      const body = this.#compileStatement();
      this.#skipTerminators();
      tokens.expect("while");
      const test = this.#compileCondition();
      return () => runLoop(body, (isFirst) => isFirst || test());
    }
    const statement = this.#compileSimpleStatement();
    if (!this.#isAtStatementEnd) throw tokens.createError("the end of the statement");
    return statement;
  }

  #compileFor(): Statement {
    const { tokens } = this;
    tokens.expect("(");
    if (/^\w+\s+in\s+\w+\s*\)/.test(tokens.remainingSource)) {
      const variable = this.compileVariable();
      tokens.expect("in");
      const [array] = this.compileEnclosedList(")"), body = this.#compileStatement();
      return () => {
        const keys = listKeysInReverse(array);
        return runLoop(body, () => keys.length > 0 && (variable.locate!().set(keys.pop()!), true));
      };
    }
    const [initializer, condition, step] = [";", ";", ")"].map((closer) =>
      this.compileEnclosedList(closer).at(0)
    );
    const body = this.#compileStatement();
    return () =>
      runLoop(
        body,
        (isFirst) => ((isFirst ? initializer : step)?.get(), !condition || toBoolean(condition.get())),
      );
  }

  #compileSimpleStatement(): Statement {
    const { tokens, machine } = this, keyword = tokens.current;
    if (tokens.accept("print", "printf")) return this.#compilePrint(keyword === "printf");
    if (tokens.accept("break", "continue", "next")) return () => keyword as Jump;
    if (tokens.accept("nextfile")) return () => (machine.skipMainFile(), "next");
    if (tokens.accept("delete")) {
      const array = this.compileVariable(), subscripts = tokens.accept("[") && this.compileEnclosedList("]");
      return () =>
        void (subscripts ? getArray(array).delete(this.getSubscript(subscripts)) : getArray(array).clear());
    }
    const isOptional = tokens.accept("return", "exit");
    const expression = isOptional && this.#isAtStatementEnd ? undefined : this.compileExpression();
    if (keyword === "return") return () => ({ returned: expression?.get() ?? UNSET });
    if (keyword !== "exit") return () => void expression!.get();
    return () => {
      throw new ProgramExit(expression && toNumber(expression.get()));
    };
  }

  #compilePrint(isFormatted: boolean): Statement {
    const { tokens, machine } = this, record = { get: () => machine.getField(0) };
    this.isInPrint = true;
    const list: Expression[] = this.#isAtStatementEnd || /^[>|]/.test(tokens.current)
      ? [record]
      : this.compileList();
    this.isInPrint = false;
    const args = list.length === 1 && list[0].members || list;
    const mode = tokens.accept(">", ">>", "|") as Output["mode"] | undefined,
      target = mode && this.compileConcatenation();
    return () => {
      const text = isFormatted
        ? this.builtins.get("sprintf")!(...args) as string
        : args.map((each) => machine.toText(each.get(), "OFMT")).join(machine.getGlobalText("OFS")) +
          machine.getGlobalText("ORS");
      machine.write(text, target && machine.toText(target.get()), mode);
    };
  }
}

/** Programs rely on gawk's ascending order for the indexes of `split` and for line numbers. */
function listKeysInReverse(array: Expression): string[] {
  const keys = [...getArray(array).keys()];
  return keys.every((key) => /^\d+$/.test(key))
    ? keys.sort((left, right) => Number(right) - Number(left))
    : keys.reverse();
}
