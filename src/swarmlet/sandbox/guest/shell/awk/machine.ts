/** The state of a running awk program: its variables, the current record, and its input and output streams. */

import { CommandError, type Invocation } from "../invocation.ts";
import { Pattern, translatePattern } from "../pattern.ts";
import { formatNumber } from "../printf_format.ts";
import { expandEscapes } from "../text.ts";
import { parseInput, toBoolean, toNumber, UNSET, type Value, Variable } from "./values.ts";

export const ASSIGNMENT = /^([A-Za-z_]\w*)=(.*)$/s;
const DEFAULTS = {
  FS: " ",
  OFS: " ",
  RS: "\n",
  ORS: "\n",
  SUBSEP: "\x1c",
  CONVFMT: "%.6g",
  OFMT: "%.6g",
  NR: 0,
  FNR: 0,
};
const MAX_FIELD_COUNT = 1_000_000;

/** The program runs synchronously. For input that is not loaded yet it throws this, and continues from a checkpoint. */
export class MissingInput {
  constructor(readonly key: string, readonly source: string, readonly isCommand: boolean) {}

  static fromFile(file: string): MissingInput {
    return new MissingInput(`file ${file}`, file, false);
  }
}

interface Reader {
  text: string;
  position: number;
}

export interface Output {
  target: string;
  mode: ">" | ">>" | "|";
  text: string;
}

export class Machine {
  readonly #globals = new Map(Object.entries(DEFAULTS).map(([name, value]) => [name, new Variable(value)]));
  locals: Variable[] = [];
  /** In the order in which they are closed. The caller writes them when the program has ended. */
  readonly closedOutputs: Output[] = [];
  readonly #stdout: Output = { target: "/dev/stdout", mode: ">>", text: "" };
  #openOutputs = new Map<string, Output>([[this.#stdout.target, this.#stdout]]);
  #openReaders = new Map<string, Reader>();
  readonly #patterns = new Map<string, Pattern>();
  #commandCount = 0;
  #mainReader?: Reader;
  #hasOpenedFile = false;
  #operandIndex = 1;
  #record = "";
  #fieldSeparator = " ";
  #fields?: Value[];
  /** After a field is assigned, the `OFS` with which `#record` is rebuilt when it is next read. */
  #pendingSeparator?: string;

  /** `inputs` holds the text of each file or command that is loaded, or the error that reading it gave. */
  constructor(readonly invocation: Invocation, readonly inputs: Map<string, string | CommandError>) {}

  /** Returns a function that restores the present state. Call it only between two rules. */
  createCheckpoint(): () => void {
    const streams = [this.#mainReader, ...this.#openReaders.values(), ...this.#openOutputs.values()];
    const savedStreams = streams.map((stream) => [stream ?? {}, { ...stream }]);
    const savedGlobals = new Map(
      this.#globals.values().map((
        variable,
      ) => [variable, [variable.value, variable.array && [...variable.array]] as const]),
    );
    const outputs = [...this.#openOutputs],
      readers = [...this.#openReaders],
      closedCount = this.closedOutputs.length;
    const progress = [this.#commandCount, this.#mainReader, this.#hasOpenedFile, this.#operandIndex] as const;
    const record = [this.#record, this.#fieldSeparator, this.#pendingSeparator] as const,
      fields = this.#fields?.slice();
    return () => {
      for (const [stream, saved] of savedStreams) Object.assign(stream, saved);
      for (const variable of this.#globals.values()) {
        const [value, entries] = savedGlobals.get(variable) ?? [UNSET];
        [variable.value, variable.array] = [value, entries && new Map(entries)];
      }
      [this.#openOutputs, this.#openReaders, this.closedOutputs.length] = [
        new Map(outputs),
        new Map(readers),
        closedCount,
      ];
      [this.#commandCount, this.#mainReader, this.#hasOpenedFile, this.#operandIndex] = progress;
      [this.#record, this.#fieldSeparator, this.#pendingSeparator] = record;
      this.#fields = fields?.slice();
    };
  }

  getGlobal(name: string): Variable {
    if (!this.#globals.has(name)) this.#globals.set(name, new Variable());
    return this.#globals.get(name)!;
  }

  getGlobalText(name: string): string {
    return this.toText(this.getGlobal(name).value);
  }

  /** Carries out `name=value`, from `-v` or an operand. */
  assignGlobal(assignment: string): void {
    const [, name, value] = ASSIGNMENT.exec(assignment) ?? [];
    if (!name) throw new CommandError(`'${assignment}' is not of the form name=value`);
    this.getGlobal(name).value = parseInput(expandEscapes(value, '\\"/'));
  }

  toText(value: Value, formatName = "CONVFMT"): string {
    if (typeof value !== "number") return typeof value === "string" ? value : value.text;
    if (Number.isInteger(value)) return String(Number.isSafeInteger(value) ? value : BigInt(value));
    return formatNumber(this.getGlobalText(formatName), value);
  }

  getPattern(source: string): Pattern {
    const flags = toBoolean(this.getGlobal("IGNORECASE").value) ? "i" : "", key = `${flags}/${source}`;
    if (!this.#patterns.has(key)) {
      this.#patterns.set(
        key,
        new Pattern(translatePattern(source, { extended: true, escapes: true, awk: true }), flags),
      );
    }
    return this.#patterns.get(key)!;
  }

  splitFields(text: string, separator: string, isPattern = false): string[] {
    if (!text) return [];
    if (separator === " " && !isPattern) return text.match(/[^ \t\n]+/g) ?? [];
    if (separator.length <= 1 && !isPattern) return separator ? text.split(separator) : [...text];
    const fields = [];
    let start = 0;
    for (const match of this.getPattern(separator).findMatches(text)) {
      if (!match[0]) continue;
      fields.push(text.slice(start, match.index));
      start = match.index + match[0].length;
    }
    return [...fields, text.slice(start)];
  }

  get fields(): Value[] {
    // In paragraph mode, a newline separates fields too.
    return this.#fields ??= (this.getGlobalText("RS") ? [this.#record] : this.#record.split("\n"))
      .flatMap((line) => this.splitFields(line, this.#fieldSeparator)).map(parseInput);
  }

  getField(index: number): Value {
    if (index < 0) throw new CommandError(`attempt to access field ${index}`);
    if (index) return this.fields[index - 1] ?? "";
    if (this.#pendingSeparator !== undefined) {
      this.#record = this.fields.map((field) => this.toText(field)).join(this.#pendingSeparator);
      this.#pendingSeparator = undefined;
    }
    return parseInput(this.#record);
  }

  setField(index: number, value: Value): void {
    if (index) {
      this.setFieldCount(Math.max(index, this.fields.length));
      this.fields[index - 1] = value;
      return;
    }
    this.#record = this.toText(value);
    this.#fieldSeparator = this.getGlobalText("FS");
    this.#fields = this.#pendingSeparator = undefined;
  }

  setFieldCount(count: number): void {
    if (count < 0 || count > MAX_FIELD_COUNT) {
      throw new CommandError(`NF must be from 0 to ${MAX_FIELD_COUNT}`);
    }
    const { fields } = this, previousCount = fields.length;
    fields.length = Math.trunc(count);
    fields.fill(UNSET, previousCount);
    this.#pendingSeparator = this.getGlobalText("OFS");
  }

  #readRecord(reader: Reader): string | undefined {
    const { text } = reader, separator = this.getGlobalText("RS");
    if (!separator) { while (text[reader.position] === "\n") reader.position++; }
    const start = reader.position;
    if (start >= text.length) return;
    const match = separator.length === 1
      ? { index: text.indexOf(separator, start), 0: separator }
      : this.getPattern(separator || "\n\n|\n$").findMatch(text, start);
    const end = match?.[0] && match.index >= 0 ? match.index : text.length;
    reader.position = end + (match?.[0].length ?? 0);
    return text.slice(start, end);
  }

  #loadInput(source: string, isCommand: boolean): string | CommandError {
    const input = isCommand
      ? new MissingInput(`command ${this.#commandCount++}`, source, true)
      : MissingInput.fromFile(source);
    if (!this.inputs.has(input.key)) throw input;
    return this.inputs.get(input.key)!;
  }

  /** Returns the next record of the operands, carrying out the assignments among them. */
  readMainRecord(): string | undefined {
    const record = this.#mainReader && this.#readRecord(this.#mainReader);
    if (record !== undefined) {
      for (const counter of [this.getGlobal("NR"), this.getGlobal("FNR")]) {
        counter.value = toNumber(counter.value) + 1;
      }
      return record;
    }
    const hasOperand = this.#operandIndex < toNumber(this.getGlobal("ARGC").value);
    if (!hasOperand && this.#hasOpenedFile) return;
    const operand = hasOperand
      ? this.toText(this.getGlobal("ARGV").getArray().get(`${this.#operandIndex++}`) ?? "")
      : "-";
    if (ASSIGNMENT.test(operand)) this.assignGlobal(operand);
    else if (operand) {
      const text = this.#loadInput(operand, false);
      if (text instanceof CommandError) throw text;
      [this.#mainReader, this.#hasOpenedFile] = [{ text, position: 0 }, true];
      [this.getGlobal("FILENAME").value, this.getGlobal("FNR").value] = [operand, 0];
    }
    return this.readMainRecord();
  }

  skipMainFile(): void {
    this.#mainReader = undefined;
  }

  /** Returns the next record of a file or command, undefined at its end, and null if it cannot be read. */
  readRecordFrom(source: string, isCommand: boolean): string | undefined | null {
    if (!this.#openReaders.has(source)) {
      const written = isCommand ? undefined : this.closedOutputs.findLast(({ target }) => target === source);
      const text = written?.text ?? this.#loadInput(source, isCommand);
      if (text instanceof CommandError) return null;
      this.#openReaders.set(source, { text, position: 0 });
    }
    return this.#readRecord(this.#openReaders.get(source)!);
  }

  write(text: string, target = this.#stdout.target, mode = this.#stdout.mode): void {
    if (!this.#openOutputs.has(target)) this.#openOutputs.set(target, { target, mode, text: "" });
    this.invocation.checkOutputSize((this.#openOutputs.get(target)!.text += text).length);
  }

  /** Returns whether the stream was open. What was printed before a pipe closes precedes that command's output. */
  closeStream(name: string): boolean {
    const output = this.#openOutputs.get(name);
    if (output?.mode === "|") {
      this.closedOutputs.push({ ...this.#stdout });
      this.#stdout.text = "";
    }
    if (output && output !== this.#stdout) {
      this.closedOutputs.push(output);
      this.#openOutputs.delete(name);
    }
    return this.#openReaders.delete(name) || Boolean(output);
  }

  closeOutputs(): void {
    for (const name of [...this.#openOutputs.keys()]) this.closeStream(name);
    this.closedOutputs.push(this.#stdout);
  }
}
