/** `sed`: runs a parsed script over its input. */

import { CommandError, createCommand, type Invocation, parseOptions } from "../invocation.ts";
import type { Pattern } from "../pattern.ts";
import { decodeBytes, encodeText, splitLines } from "../text.ts";
import { type Address, type Instruction, parseScript } from "./sed_parser.ts";

interface Line {
  text: string;
  file: string;
  isTerminated: boolean;
}

class Editor {
  /** What `r` reads, and what `w` has written, by file name. */
  readonly inputFiles = new Map<string, string>();
  readonly outputFiles = new Map<string, string>();
  hasQuit = false;
  lineNumber = 0;
  #lines: Line[] = [];
  #output = "";
  #appended = "";
  #owesTerminator = false;
  #patternSpace = "";
  #holdSpace = "";
  #hasSubstituted = false;
  #lastPattern?: Pattern;
  /** For each range that is open, the line number at which it began. */
  #openRanges = new Map<Instruction, number>();

  constructor(
    readonly invocation: Invocation,
    readonly instructions: Instruction[],
    readonly terminator: string,
    readonly isQuiet: boolean,
  ) {}

  /** Edits one stream, and returns its output. */
  editLines(lines: Line[]): string {
    this.#lines = lines;
    this.lineNumber = 0;
    this.#output = "";
    this.#owesTerminator = false;
    const beginsAtZero = ({ start }: Instruction) => start?.kind === "line" && !start.first && !start.step;
    this.#openRanges = new Map(this.instructions.filter(beginsAtZero).map((instruction) => [instruction, 0]));
    while (!this.hasQuit && !this.#isLastLine) {
      this.#patternSpace = this.#readLine();
      this.#hasSubstituted = false;
      if (this.#runCycle() && !this.isQuiet) this.#printLine(this.#patternSpace);
      this.#flushAppended();
    }
    return this.#output;
  }

  get #isLastLine(): boolean {
    return this.lineNumber === this.#lines.length;
  }

  #readLine(): string {
    this.#flushAppended();
    return this.#lines[this.lineNumber++].text;
  }

  #flushAppended(): void {
    if (this.#appended) this.#write(this.#appended);
    this.#appended = "";
  }

  #write(text: string): void {
    this.#output += this.#owesTerminator ? this.terminator + text : text;
    this.#owesTerminator = false;
    this.invocation.checkOutputSize(this.#output.length);
  }

  #printLine(text: string): void {
    const { isTerminated } = this.#lines[this.lineNumber - 1];
    this.#write(isTerminated ? text + this.terminator : text);
    this.#owesTerminator = !isTerminated;
  }

  #resolvePattern(pattern: Pattern | undefined): Pattern {
    this.#lastPattern = pattern ?? this.#lastPattern;
    if (!this.#lastPattern) throw new CommandError("no previous regular expression");
    return this.#lastPattern;
  }

  #matchesAddress(address: Address, rangeStart = 0): boolean {
    const { lineNumber } = this;
    switch (address.kind) {
      case "line":
        if (!address.step) return lineNumber === address.first;
        return lineNumber >= address.first && (lineNumber - address.first) % address.step === 0;
      case "last":
        return this.#isLastLine;
      case "pattern":
        return this.#resolvePattern(address.pattern).test(this.#patternSpace);
      case "offset":
        return lineNumber >= rangeStart + address.count;
      case "multiple":
        return !address.count || lineNumber % address.count === 0;
    }
  }

  #selectsLine(instruction: Instruction): boolean {
    const { start, end } = instruction;
    if (!start || !end) return !start || this.#matchesAddress(start);
    if (end.kind === "line" && this.lineNumber > end.first) this.#openRanges.delete(instruction);
    const wasOpen = this.#openRanges.has(instruction);
    if (!wasOpen && !this.#matchesAddress(start)) return false;
    if (!wasOpen) this.#openRanges.set(instruction, this.lineNumber);
    const closes = end.kind === "line"
      ? this.lineNumber >= end.first
      : (wasOpen || end.kind !== "pattern") && this.#matchesAddress(end, this.#openRanges.get(instruction));
    if (closes) this.#openRanges.delete(instruction);
    return true;
  }

  /** Runs the script on the pattern space, and returns whether that is then printed. */
  #runCycle(): boolean {
    for (let index = 0; index < this.instructions.length;) {
      const instruction = this.instructions[index++], { name, argument, target } = instruction;
      if (this.#selectsLine(instruction) === instruction.negated) {
        if (name === "{") index = target!;
        continue;
      }
      switch (name) {
        case "b":
          index = target!;
          break;
        case "t":
        case "T":
          if (this.#hasSubstituted === (name === "t")) index = target!;
          this.#hasSubstituted = false;
          break;
        case "c":
          if (!this.#openRanges.has(instruction)) this.#write(argument + "\n");
          return false;
        case "d":
          return false;
        case "D":
          if (!this.#patternSpace.includes(this.terminator)) return false;
          this.#patternSpace = this.#patternSpace.slice(this.#patternSpace.indexOf(this.terminator) + 1);
          this.#flushAppended();
          index = 0;
          break;
        case "n":
        case "N":
          if (this.#isLastLine) return true;
          if (name === "n" && !this.isQuiet) this.#printLine(this.#patternSpace);
          this.#patternSpace = (name === "N" ? this.#patternSpace + this.terminator : "") + this.#readLine();
          break;
        case "q":
        case "Q":
          this.hasQuit = true;
          this.invocation.exitCode = Number(argument);
          return name === "q";
        default:
          this.#applyEdit(instruction);
      }
    }
    return true;
  }

  #applyEdit({ name, argument, substitution, translation }: Instruction): void {
    const text = this.#patternSpace, { terminator } = this;
    if (substitution) {
      const { pattern, expand, first, last, prints } = substitution;
      const replaced = this.#resolvePattern(pattern).replaceMatches(text, expand, first, last);
      this.#patternSpace = replaced.text;
      this.#hasSubstituted ||= replaced.count > 0;
      if (prints && replaced.count) this.#printLine(replaced.text);
    } else if (translation) {
      this.#patternSpace = text.replace(/./gsu, (each) => translation.get(each) ?? each);
    } else if (name === "a") this.#appended += argument + "\n";
    else if (name === "i") this.#write(argument + "\n");
    else if (name === "r") this.#appended += this.inputFiles.get(argument);
    else if (name === "w") this.outputFiles.set(argument, this.outputFiles.get(argument) + text + terminator);
    else if (name === "p") this.#printLine(text);
    else if (name === "P") this.#write(text.split(terminator, 1)[0] + terminator);
    else if (name === "=") this.#write(`${this.lineNumber}\n`);
    else if (name === "F") this.#write(`${this.#lines[this.lineNumber - 1].file}\n`);
    else if (name === "g") this.#patternSpace = this.#holdSpace;
    else if (name === "G") this.#patternSpace += terminator + this.#holdSpace;
    else if (name === "h") this.#holdSpace = text;
    else if (name === "H") this.#holdSpace += terminator + text;
    else if (name === "x") [this.#patternSpace, this.#holdSpace] = [this.#holdSpace, text];
    else if (name === "z") this.#patternSpace = "";
  }
}

const SYNTAX =
  "n,quiet,silent E,r,regexp-extended e,expression= f,file= i,in-place? s,separate z,null-data u,unbuffered";

export const sed = createCommand("sed", async (args, invocation) => {
  const { options, sequence, operands: files } = parseOptions(args, SYNTAX), scripts = [];
  for (const [name, value] of sequence) {
    if (name === "e" || name === "f") scripts.push(name === "e" ? value : await invocation.readText(value));
  }
  const script = scripts.length ? scripts.join("\n") : files.shift();
  if (script === undefined) throw new CommandError("no script specified", 1);
  if ("i" in options && !files.length) throw new CommandError("no input files", 1);
  const terminator = "z" in options ? "\0" : "\n", instructions = parseScript(script, "E" in options);
  const editor = new Editor(invocation, instructions, terminator, "n" in options);
  for (const { name, argument } of instructions) {
    if (name === "r") editor.inputFiles.set(argument, await invocation.readText(argument).catch(() => ""));
    if (name === "w") editor.outputFiles.set(argument, "");
  }
  let joinedLines: Line[] = [];
  for await (const [file, bytes] of invocation.readInputs(files)) {
    const content = decodeBytes(bytes);
    const lines = splitLines(content, terminator).map((text) => ({ text, file, isTerminated: true }));
    if (content && !content.endsWith(terminator)) lines.at(-1)!.isTerminated = false;
    if (options.i !== undefined) {
      const edited = editor.editLines(lines), path = invocation.resolvePath(file);
      if (options.i) await invocation.context.fs.cp(path, path + options.i);
      await invocation.writeFile(file, edited);
    } else if ("s" in options) invocation.writeText(editor.editLines(lines));
    else joinedLines = joinedLines.concat(lines);
    if (editor.hasQuit) break;
  }
  invocation.writeText(editor.editLines(joinedLines));
  // After `q`, the rest of standard input is left for the next command.
  for (const { file, text, isTerminated } of joinedLines.slice(editor.lineNumber)) {
    if (file === "-") invocation.stdinOffset -= encodeText(text).length + Number(isTerminated);
  }
  for (const [file, text] of editor.outputFiles) await invocation.writeFile(file, text);
}, 2);
