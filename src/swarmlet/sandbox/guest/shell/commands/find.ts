/** `find`: walks directory trees, and evaluates an expression for each file. */

import { CommandError, createCommand, type Invocation } from "../invocation.ts";
import { ExpressionCompiler, type FoundFile, type Predicate } from "./find_expression.ts";

async function visitFile(
  file: FoundFile,
  predicate: Predicate,
  settings: ExpressionCompiler,
  invocation: Invocation,
): Promise<void> {
  const evaluate = () => !settings.hasQuit && file.depth >= settings.minDepth && predicate(file);
  if (!settings.isPostOrder) await evaluate();
  if (file.kind.isDirectory && !file.isPruned && file.depth < settings.maxDepth) {
    const entries = await invocation.context.fs.readdirWithFileTypes!(invocation.resolvePath(file.path))
      .catch((error) => invocation.reportError(CommandError.fromFileError(file.path, error)));
    for (const entry of entries ?? []) {
      if (settings.hasQuit) return;
      const path = file.path.replace(/\/?$/, "/") + entry.name;
      await visitFile(
        { path, root: file.root, depth: file.depth + 1, kind: entry },
        predicate,
        settings,
        invocation,
      );
    }
  }
  if (settings.isPostOrder) await evaluate();
}

export const find = createCommand("find", async (args, invocation) => {
  const expressionStart = [...args, "!"].findIndex((word) => /^(-.|[!(]$)/.test(word));
  const compiler = new ExpressionCompiler(args.slice(expressionStart), invocation);
  const predicate = await compiler.compileExpression();
  for (const root of expressionStart ? args.slice(0, expressionStart) : ["."]) {
    const kind = await invocation.readStatus(root, root.endsWith("/")).catch((error) =>
      invocation.reportError(error)
    );
    if (kind) await visitFile({ path: root, root, depth: 0, kind }, predicate, compiler, invocation);
  }
  await compiler.runBatches();
});
