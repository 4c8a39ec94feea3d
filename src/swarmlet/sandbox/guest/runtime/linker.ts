/** Links a script with the saved scripts that it imports. Each is compiled once, and evaluated once in each run. */

import { type CompiledModule, compileModule, type ModuleExports } from "./compiler.ts";
import { type Position, RunError, USER_FILE } from "./failure.ts";
import { importModule, MODULES } from "./imports.ts";
import { MISSING_SCRIPT_NOTE, type ModuleGraph, SCRIPT_PREFIX, type SharedModule } from "./module_graph.ts";

/** The exports of the modules that one run has started to evaluate. */
type Instances = Map<SharedModule, Promise<ModuleExports>>;

export function linkScript(source: string, graph: ModuleGraph): CompiledModule {
  const linker = new Linker(graph), script = { file: USER_FILE, source, imports: graph.imports };
  return {
    ...linker.compile(script),
    evaluate: () => linker.evaluate(script, new Map()),
    findSource: (file) => linker.compiledModules.get(file)?.findSource(file),
  };
}

class Linker {
  readonly compiledModules = new Map<string, CompiledModule>();
  readonly #modules: Map<string, SharedModule>;
  /** The files that are being compiled. Each imports the next. */
  readonly #importChain: string[] = [];

  constructor({ modules }: ModuleGraph) {
    this.#modules = new Map(modules.map((module) => [module.file, module]));
  }

  compile(module: SharedModule): CompiledModule {
    const { file, source } = module;
    return this.compiledModules.getOrInsertComputed(file, () => {
      this.#importChain.push(file);
      try {
        return compileModule(source, {
          file,
          compileDependency: (specifier, position) => this.#compileDependency(module, specifier, position),
        });
      } catch (error) {
        if (!(error instanceof RunError) || !error.position || error.position.file) throw error;
        throw new RunError(error.kind, error.name, error.message, { ...error.position, file });
      } finally {
        this.#importChain.pop();
      }
    });
  }

  evaluate(module: SharedModule, instances: Instances): Promise<ModuleExports> {
    return instances.getOrInsertComputed(module, async () => {
      const { dependencies, liveImports, evaluate } = this.compile(module);
      const load = (specifier: string) => this.evaluate(this.#resolveSpecifier(module, specifier), instances);
      const modules = Object.create(MODULES), liveValues = Object.create(null);
      for (const specifier of dependencies) modules[specifier] = await load(specifier);
      for (const [name, [specifier, member]] of liveImports) {
        Object.defineProperty(liveValues, name, { get: () => modules[specifier][member] });
      }
      const loadAnyModule = async (specifier: unknown) =>
        await (String(specifier).startsWith(SCRIPT_PREFIX) ? load : importModule)(String(specifier));
      return Object.freeze(await evaluate({ modules, load: loadAnyModule, liveValues }));
    });
  }

  #compileDependency(importer: SharedModule, specifier: string, position?: Position): CompiledModule {
    const module = this.#resolveSpecifier(importer, specifier, position);
    const cycleStart = this.#importChain.indexOf(module.file);
    if (cycleStart < 0) return this.compile(module);
    const cycle = [...this.#importChain.slice(cycleStart), module.file].join(" -> ");
    const message = `The imports form a cycle: ${cycle}. Move the shared code to another module.`;
    throw new RunError("import_violation", "ImportCycle", message, position);
  }

  #resolveSpecifier({ imports }: SharedModule, specifier: string, position?: Position): SharedModule {
    const module = this.#modules.get(imports[specifier.slice(SCRIPT_PREFIX.length)]);
    if (module) return module;
    const message = `Cannot find module ${JSON.stringify(specifier)}. ${MISSING_SCRIPT_NOTE}`;
    throw new RunError("import_violation", "ImportViolation", message, position);
  }
}
