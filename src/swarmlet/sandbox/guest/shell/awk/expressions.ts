/** Compiles awk expressions to closures, by precedence from the lowest. */

import { CommandError, UnsupportedError } from "../invocation.ts";
import { compareValues, decodeEscape } from "../text.ts";
import { createFunctions, getArray, getPattern } from "./functions.ts";
import type { Machine } from "./machine.ts";
import { isIdentifier, type Tokens } from "./tokens.ts";
import { type Expression, parseInput, toBoolean, toNumber, UNSET, type Value, Variable } from "./values.ts";

type Operator = (left: number, right: number) => number;

const checkDivisor = (divisor: number) => {
  if (!divisor) throw new CommandError("division by zero attempted");
  return divisor;
};
const ARITHMETIC: Record<string, Operator> = {
  "+": (left, right) => left + right,
  "-": (left, right) => left - right,
  "*": (left, right) => left * right,
  "/": (left, right) => left / checkDivisor(right),
  "%": (left, right) => left % checkDivisor(right),
  "^": Math.pow,
  "**": Math.pow,
};
/** The results of `compareValues` for which each comparison holds. */
const COMPARISONS: Record<string, number[]> = {
  "<": [-1],
  "<=": [-1, 0],
  "==": [0],
  "!=": [-1, 1],
  ">=": [0, 1],
  ">": [1],
};
const ASSIGNMENTS = ["=", ...Object.keys(ARITHMETIC).map((operator) => `${operator}=`)];

const createCondition = (test: () => boolean): Expression => ({ get: () => Number(test()) });
const createTarget = (locate: NonNullable<Expression["locate"]>): Expression => ({
  get: () => locate().get(),
  locate,
});

export class ExpressionCompiler {
  readonly userFunctions = new Map<string, (args: Variable[]) => Value>();
  readonly calledNames = new Set<string>();
  /** Those of the function that is being compiled. */
  parameters: string[] = [];
  /** In the arguments of `print`, outside parentheses, `>` and `|` redirect. */
  isInPrint = false;
  readonly builtins: ReturnType<typeof createFunctions>;

  constructor(readonly tokens: Tokens, readonly machine: Machine) {
    this.builtins = createFunctions(machine);
  }

  compileExpression(): Expression {
    const condition = this.#compileLogical("||");
    if (!this.tokens.accept("?")) return condition;
    this.tokens.skipNewlines();
    const whenTrue = this.compileExpression();
    this.tokens.expect(":");
    this.tokens.skipNewlines();
    const whenFalse = this.compileExpression();
    return { get: () => (toBoolean(condition.get()) ? whenTrue : whenFalse).get() };
  }

  compileList(): Expression[] {
    const members = [this.compileExpression()];
    while (this.tokens.accept(",")) members.push(this.compileExpression());
    return members;
  }

  /** Compiles a list up to the token `closer`. */
  compileEnclosedList(closer: string): Expression[] {
    const { isInPrint } = this;
    this.isInPrint = false;
    const members = this.tokens.current === closer ? [] : this.compileList();
    this.tokens.expect(closer);
    this.isInPrint = isInPrint;
    return members;
  }

  getSubscript(members: Expression[]): string {
    const parts = members.map((member) => this.machine.toText(member.get()));
    return parts.length === 1 ? parts[0] : parts.join(this.machine.getGlobalText("SUBSEP"));
  }

  compileVariable(): Expression {
    const { machine, tokens } = this;
    if (!isIdentifier(tokens.current)) throw tokens.createError("an expression");
    const name = tokens.advance(),
      localIndex = this.parameters.indexOf(name),
      global = machine.getGlobal(name);
    if (name === "NF") {
      return createTarget(() => ({
        get: () => machine.fields.length,
        set: (count) => machine.setFieldCount(toNumber(count)),
      }));
    }
    const getVariable = () => localIndex < 0 ? global : machine.locals[localIndex];
    const location = {
      get: () => getVariable().value,
      set: (value: Value) => void (getVariable().value = value),
    };
    return { get: location.get, locate: () => location, getVariable };
  }

  #compileLogical(operator: "||" | "&&"): Expression {
    const left = operator === "||" ? this.#compileLogical("&&") : this.#compileRelation();
    if (!this.tokens.accept(operator)) return left;
    const right = this.#compileLogical(operator), decidingValue = operator === "||";
    return createCondition(() =>
      toBoolean(left.get()) === decidingValue ? decidingValue : toBoolean(right.get())
    );
  }

  #compileRelation(): Expression {
    const { machine, tokens } = this;
    for (let result = this.compileConcatenation();;) {
      const left = result, operator = tokens.current;
      if (this.isInPrint && (operator === ">" || operator === "|")) return result;
      if (tokens.accept("|")) {
        tokens.expect("getline");
        result = this.#compileGetline(left);
      } else if (tokens.accept("in")) {
        const array = this.compileVariable();
        result = createCondition(() => getArray(array).has(this.getSubscript(left.members ?? [left])));
      } else if (tokens.accept("~", "!~")) {
        const pattern = this.compileConcatenation();
        result = createCondition(() =>
          getPattern(machine, pattern).test(machine.toText(left.get())) === (operator === "~")
        );
      } else if (tokens.accept(...Object.keys(COMPARISONS))) {
        const right = this.compileConcatenation(), orders = COMPARISONS[operator];
        result = createCondition(() => orders.includes(this.#compareOperands(left.get(), right.get())));
      } else return result;
    }
  }

  #compareOperands(left: Value, right: Value): number {
    if (typeof left !== "string" && typeof right !== "string") {
      return compareValues(toNumber(left), toNumber(right));
    }
    const [leftText, rightText] = [this.machine.toText(left), this.machine.toText(right)];
    return toBoolean(this.machine.getGlobal("IGNORECASE").value)
      ? compareValues(leftText.toLowerCase(), rightText.toLowerCase())
      : compareValues(leftText, rightText);
  }

  compileConcatenation(): Expression {
    const parts = [this.#compileSum()], { tokens } = this;
    while (/^(["\d.$(]|!$|\+\+|--)/.test(tokens.current) || isIdentifier(tokens.current)) {
      parts.push(this.#compileSum());
    }
    if (parts.length === 1) return parts[0];
    return { get: () => parts.reduce((text, part) => text + this.machine.toText(part.get()), "") };
  }

  #compileSum(): Expression {
    return this.#compileChain(
      ["+", "-"],
      () => this.#compileChain(["*", "/", "%"], () => this.#compileUnary()),
    );
  }

  #compileChain(operators: string[], compileOperand: () => Expression): Expression {
    let result = compileOperand();
    for (let operator; (operator = this.tokens.accept(...operators));) {
      const left = result, right = compileOperand(), apply = ARITHMETIC[operator];
      result = { get: () => apply(toNumber(left.get()), toNumber(right.get())) };
    }
    return result;
  }

  #compileUnary(): Expression {
    const operator = this.tokens.accept("!", "-", "+");
    const operand = operator ? this.#compileUnary() : this.#compileUpdate();
    if (operator === "!") return createCondition(() => !toBoolean(operand.get()));
    if (operator) return { get: () => ARITHMETIC[operator](0, toNumber(operand.get())) };
    if (!this.tokens.accept("^", "**")) return operand;
    const exponent = this.#compileUnary();
    return { get: () => toNumber(operand.get()) ** toNumber(exponent.get()) };
  }

  /** Compiles an operand with its `++`, `--` or assignment, if it has one. */
  #compileUpdate(): Expression {
    const { tokens } = this,
      prefix = tokens.accept("++", "--"),
      operand = this.#compilePrimary(),
      { locate } = operand;
    if (!locate && prefix) throw tokens.createError("a variable");
    const operator = locate && (prefix ?? tokens.accept("++", "--", ...ASSIGNMENTS));
    if (!operator) return operand;
    const isAssignment = operator.endsWith("="),
      apply = ARITHMETIC[operator.slice(0, -1)] as Operator | undefined;
    const source = isAssignment ? this.compileExpression() : { get: () => 1 };
    return {
      get() {
        const value = source.get(), location = locate!(), previous = apply ? toNumber(location.get()) : 0;
        const updated = apply ? apply(previous, toNumber(value)) : value;
        location.set(updated);
        return isAssignment || prefix ? updated : previous;
      },
    };
  }

  #compilePrimary(): Expression {
    const { machine, tokens } = this, token = tokens.current;
    if (/^(\.?\d|".)/s.test(token)) {
      const value = token[0] !== '"' ? Number(token) : token.slice(1, -1)
        .replace(/\\([0-7]{1,3}|x[\da-fA-F]{1,2}|.)/gs, (_, escape) => decodeEscape(escape) ?? escape);
      tokens.advance();
      return { get: () => value };
    }
    if (token[0] === "/") {
      const patternSource = tokens.readPattern();
      machine.getPattern(patternSource);
      return {
        get: () => Number(machine.getPattern(patternSource).test(machine.toText(machine.getField(0)))),
        patternSource,
      };
    }
    if (tokens.accept("(")) {
      const members = this.compileEnclosedList(")");
      return { get: members[0].get, members };
    }
    if (tokens.accept("$")) {
      const index = /^(\+\+|--)$/.test(tokens.current) ? this.#compileUpdate() : this.#compilePrimary();
      return createTarget(() => {
        const fieldIndex = Math.trunc(toNumber(index.get()));
        return {
          get: () => machine.getField(fieldIndex),
          set: (value) => machine.setField(fieldIndex, value),
        };
      });
    }
    if (tokens.accept("getline")) return this.#compileGetline();
    if (this.builtins.has(token) || isIdentifier(token) && tokens.precedesParenthesis) {
      return this.#compileCall();
    }
    const variable = this.compileVariable();
    if (!tokens.accept("[")) return variable;
    const subscripts = this.compileEnclosedList("]");
    if (tokens.current === "[") throw new UnsupportedError("an array of arrays");
    return createTarget(() => {
      const array = getArray(variable), key = this.getSubscript(subscripts);
      if (!array.has(key)) array.set(key, UNSET);
      return { get: () => array.get(key)!, set: (value) => void array.set(key, value) };
    });
  }

  #compileCall(): Expression {
    const name = this.tokens.advance(), builtin = this.builtins.get(name);
    const args = this.tokens.accept("(") ? this.compileEnclosedList(")") : [];
    if (builtin) return { get: () => builtin(...args) };
    this.calledNames.add(name);
    return {
      get: () =>
        this.userFunctions.get(name)!(args.map((each) => new Variable(each.get(), each.getVariable?.()))),
    };
  }

  #compileGetline(command?: Expression): Expression {
    const { machine, tokens } = this;
    const target = tokens.current === "$" || isIdentifier(tokens.current)
      ? this.#compilePrimary()
      : undefined;
    const source = command ?? (tokens.accept("<") ? this.#compilePrimary() : undefined);
    return {
      get() {
        const record = source
          ? machine.readRecordFrom(machine.toText(source.get()), Boolean(command))
          : machine.readMainRecord();
        if (typeof record !== "string") return record === null ? -1 : 0;
        if (target) target.locate!().set(parseInput(record));
        else machine.setField(0, record);
        return 1;
      },
    };
  }
}
