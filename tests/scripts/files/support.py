from tests.harness import create_unique_name

PRELUDE = """const { fs, sh } = ctx, { grep, glob } = ctx.stdlib, d = args.d;
    const code = (call: Promise<unknown>) => call.then(() => "ok", (error) => error.message.split(":")[0]);
    const out = async (command: string) => (await sh(command, { cwd: d })).stdout;
"""


class TemporaryScriptDirectory:
    """A new directory, `d` in scripts. `code` returns a call's errno, and `out` the stdout of a command run in `d`."""

    def __init__(self, agent, parent="/afs"):
        self.agent, self.path = agent, f"{parent}/{create_unique_name('directory')}"

    def evaluate_script(self, body, agent=None, **args):
        setup = "await fs.mkdir(d, { recursive: true });"
        return (agent or self.agent).evaluate_script(PRELUDE + setup + body, {"d": self.path, **args})


def assert_file_system_behavior(directory):
    assert directory.evaluate_script(r"""
        await fs.writeFile(`${d}/a/b c%é.txt`, "\ufeffone\r\n\0😀");
        await fs.appendFile(`${d}/a/b c%é.txt`, 2);
        await fs.appendFile(`${d}/a-new`, "x");
        await fs.mkdir(`${d}/empty`);
        await fs.cp(`${d}/a`, `${d}/copy/deep`, { recursive: true });
        await fs.mv(`${d}/copy`, `${d}/moved`);
        const { mtime, ...stat } = await fs.stat(`${d}/moved/deep/b c%é.txt`);
        await fs.rm(`${d}/a`, { recursive: true });
        return [await fs.readFile(`${d}/moved/deep/b c%é.txt`), stat, Math.abs(Date.now() - Date.parse(mtime)) < 6e4,
            await fs.readdir(d), await fs.readdir(`${d}/empty`), await fs.exists(`${d}/a/b c%é.txt`)];
    """) == [
        "\ufeffone\r\n\0😀2",
        {"isFile": True, "isDirectory": False, "size": 14},
        True,
        ["a-new", "empty", "moved"],
        [],
        False,
    ]


EXPECTED_ERRNOS = {
    "fs.readFile(`${d}/none`)": "ENOENT",
    "fs.readdir(`${d}/none`)": "ENOENT",
    "fs.stat('')": "ENOENT",
    "fs.rm(`${d}/none`)": "ENOENT",
    "fs.rm(`${d}/none`, { force: true })": "ok",
    "fs.mkdir(`${d}/none/below`)": "ENOENT",
    "fs.mv(`${d}/none`, `${d}/file`)": "ENOENT",
    "fs.mkdir(`${d}/full`)": "EEXIST",
    "fs.mkdir(`${d}/file`, { recursive: true })": "EEXIST",
    "fs.readFile(d)": "EISDIR",
    "fs.writeFile(`${d}/full`, 'x')": "EISDIR",
    "fs.cp(`${d}/full`, `${d}/other`)": "EISDIR",
    "fs.mv(`${d}/file`, `${d}/full`)": "EISDIR",
    "fs.writeFile(`${d}/file/below`, 'x')": "ENOTDIR",
    "fs.readdir(`${d}/file`)": "ENOTDIR",
    "fs.rm(`${d}/full`)": "ENOTEMPTY",
    "fs.mv(`${d}/full`, `${d}/full/inside`)": "EINVAL",
    "fs.cp(`${d}/full`, `${d}/full/inside`, { recursive: true })": "EINVAL",
    "fs.writeFile(`${d}/a\\0b`, 'x')": "EINVAL",
    "fs.writeFile(`${d}/${'n'.repeat(256)}`, 'x')": "ENAMETOOLONG",
    "fs.writeFile(`${d}/${'n'.repeat(255)}`, 'x')": "ok",
    "fs.rm('/afs', { recursive: true, force: true })": "EBUSY",
    "fs.mv('/afs/private', `${d}/p`)": "EBUSY",
}


def assert_errno_names(directory):
    *codes, content = directory.evaluate_script(
        "await fs.writeFile(`${d}/file`, 'kept'); await fs.writeFile(`${d}/full/file`, 'too');"
        f"return [{''.join(f'await code({call}), ' for call in EXPECTED_ERRNOS)} await out('cat file full/file')]"
    )
    assert dict(zip(EXPECTED_ERRNOS, codes, strict=True)) == EXPECTED_ERRNOS
    assert content == "kepttoo"
