/**
 * Caches parsed declaration files, and a project for each recently used set of them. The server identifies files by
 * key, and sends their text only after an `unknownKeys` reply.
 */

import type ts from "typescript";
import { GENERATED_DIRECTORY, getModuleFile } from "./files.ts";
import { parseSource, Project, type Target } from "./project.ts";

export interface TypeFile {
  key: string;
  module: string | null;
  text: string;
}

const MAX_PROJECTS_WITH_GENERATED = 4;
const MAX_GENERATED_CHARACTERS = 8_000_000;

/** Both maps are ordered from least to most recently used. */
const files = new Map<string, ts.SourceFile>();
const projects = new Map<string, Project>();

function isGenerated(file: ts.SourceFile): boolean {
  return file.fileName.startsWith(GENERATED_DIRECTORY);
}

function markUsed<T>(map: Map<string, T>, key: string, value: T): T {
  map.delete(key);
  map.set(key, value);
  return value;
}

export function addTypeFile({ key, module, text }: TypeFile): void {
  if (files.has(key)) return;
  const file = module
    ? parseSource(getModuleFile(module), text)
    : parseSource(`${GENERATED_DIRECTORY}${key}.d.ts`, `export {}; declare module "swarm-sdk" {\n${text}\n}`);
  files.set(key, file);
}

export function getProject(keys: string[], target: Target, hasLibraries: boolean): Project | undefined {
  if (!keys.every((key) => files.has(key))) return undefined;
  const declarations = [...new Set(keys)].map((key) => markUsed(files, key, files.get(key)!));
  const name = JSON.stringify([keys, target, hasLibraries]);
  const cached = projects.get(name);
  const project = markUsed(projects, name, cached ?? new Project(declarations, target, hasLibraries));
  if (!cached) evictGeneratedTypes(declarations);
  return project;
}

/** Evicts only generated types, so that they never slow down a script that uses none. */
function evictGeneratedTypes(filesInUse: ts.SourceFile[]): void {
  const evicted = new Set<ts.SourceFile>();
  let characters = 0;
  for (const [key, file] of [...files].filter(([, file]) => isGenerated(file)).reverse()) {
    characters += file.text.length;
    if (characters > MAX_GENERATED_CHARACTERS && !filesInUse.includes(file)) {
      files.delete(key);
      evicted.add(file);
    }
  }
  const newestFirst = [...projects].filter(([, { declarations }]) => declarations.some(isGenerated))
    .reverse();
  for (const [age, [name, { declarations }]] of newestFirst.entries()) {
    if (age >= MAX_PROJECTS_WITH_GENERATED || declarations.some((file) => evicted.has(file))) {
      projects.delete(name);
    }
  }
}
