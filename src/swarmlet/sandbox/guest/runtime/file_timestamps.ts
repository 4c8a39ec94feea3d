/** Makes `File.lastModified` use the run's clock. Deno reads the host's, which differs in a replay. */

/** Must run before the built-ins are frozen. */
export function installFileTimestamps(): void {
  const NativeFile = File, timestamps = new WeakMap<File, number>();
  const getNativeTimestamp = Object.getOwnPropertyDescriptor(File.prototype, "lastModified")!.get!;

  const PinnedFile = new Proxy(NativeFile, {
    construct(target, args, newTarget) {
      const file = Reflect.construct(target, args, newTarget);
      timestamps.set(file, args[2]?.lastModified === undefined ? Date.now() : getNativeTimestamp.call(file));
      return file;
    },
  });
  Object.defineProperties(NativeFile.prototype, {
    constructor: { value: PinnedFile },
    lastModified: {
      // A file that Deno created itself, as when parsing a form, gets the time of the first read.
      get(this: File) {
        if (!timestamps.has(this)) timestamps.set(this, Date.now());
        return timestamps.get(this);
      },
    },
  });
  Reflect.set(globalThis, "File", PinnedFile);

  // Given a file name, these copy the file, and the copy must keep its timestamp.
  for (const name of ["append", "set"] as const) {
    const addField = FormData.prototype[name];
    FormData.prototype[name] = function (this: FormData, ...args: unknown[]) {
      const [field, file, fileName] = args;
      if (file instanceof NativeFile && fileName !== undefined) {
        const { type, lastModified } = file;
        args = [field, new PinnedFile([file], String(fileName), { type, lastModified })];
      }
      Reflect.apply(addField, this, args);
    };
  }
}
