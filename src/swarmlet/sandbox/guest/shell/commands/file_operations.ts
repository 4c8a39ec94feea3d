/** Guards around just-bash's `cp`, `mv` and `rm`. */

import { CommandError, createCommand, type Invocation } from "../invocation.ts";

const isOnDrive = (path: string) => /^\/afs(\/|$)/.test(path);

/** just-bash ignores the slash in `missing/`, and would create a file of that name. */
async function checkTargetDirectory(args: string[], invocation: Invocation): Promise<void> {
  const [source, ...operands] = args.filter((word) => !word.startsWith("-")), target = operands.at(-1);
  const isDirectory = (file: string) =>
    invocation.readStatus(file, true).then((each) => each.isDirectory, () => false);
  if (!target?.endsWith("/") || await isDirectory(target) || await isDirectory(source)) return;
  throw new CommandError(`cannot create '${target}': Not a directory`);
}

export const cp = createCommand("cp", async (args, invocation) => {
  await checkTargetDirectory(args, invocation);
  // just-bash lacks `-a` and `-f`. It overwrites any file without `-f`.
  const supportedArgs = args.flatMap((word) =>
    /^-[a-zR]+$/.test(word)
      ? [...word.slice(1).replace("a", "rp").replace("f", "")].map((flag) => `-${flag}`)
      : word
  );
  return invocation.context.origCommand!(supportedArgs);
});

/** An unset variable turns `"./$name"` into `./`, and `"$directory/"` into `/`. GNU's `rm` rejects both. */
export const rm = createCommand("rm", (args, { context }) => {
  const protectedPath = args.find((word) => /(^|\/)\.\.?\/*$|^\/+$/.test(word));
  if (protectedPath) throw new CommandError(`refusing to remove '${protectedPath}'`);
  return context.origCommand!(args);
});

/** A file that the earlier run moved to scratch is missing from the drive. Only the server knows to allow that. */
export const mv = createCommand("mv", async (args, invocation) => {
  await checkTargetDirectory(args, invocation);
  const { fs, cwd, origCommand } = invocation.context;
  const result = await origCommand!(args), sources = args.filter((word) => !word.startsWith("-"));
  const target = fs.resolvePath(cwd, sources.pop() ?? "");
  if (!result.exitCode || isOnDrive(target)) return result;
  const isDirectory = await fs.stat(target).then((stat) => stat.isDirectory, () => false);
  let { stderr } = result;
  for (const source of sources) {
    const message = `mv: cannot stat '${source}': No such file or directory\n`,
      path = fs.resolvePath(cwd, source);
    if (!(isOnDrive(path) && stderr.includes(message))) continue;
    const destination = isDirectory ? fs.resolvePath(target, source.split("/").pop() || source) : target;
    stderr = await fs.mv(path, destination).then(() => stderr.replace(message, ""), () => stderr);
  }
  return { stdout: result.stdout, stderr, exitCode: stderr ? 1 : 0 };
});
