/** Lowers decorators. A separate bundle, which `transpiler.ts` loads on first use. */

import ts from "typescript";

export type LowerDecorators = (source: string) => { code: string; map: string };

declare const provide: (lower: LowerDecorators) => void;

provide((source) => {
  const { outputText, sourceMapText } = ts.transpileModule(source, {
    compilerOptions: { target: ts.ScriptTarget.ES2024, module: ts.ModuleKind.ESNext, sourceMap: true },
  });
  return { code: outputText, map: sourceMapText! };
});
