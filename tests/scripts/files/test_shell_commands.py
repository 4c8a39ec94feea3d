"""The commands that Swarmlet implements in place of just-bash's. The expected output is that of the GNU tools."""

TEXT = "b 2\n'a 1'\né"
EXPECTED_OUTPUT = {
    "tail -c +2 f": " 2\n'a 1'\né",
    "tail -c2 < f": "é",
    "tail --lines=+3 f": "é",
    "tail +3 f": "é",
    "tail -n -2 f": "'a 1'\né",
    "tail -n0 f": "",
    "tail -c 1K f": TEXT,
    "head -c 1K f": TEXT,
    "head -n -1 f": "b 2\n'a 1'\n",
    "head -c -3 /dev/stdin < f": "b 2\n'a 1'",
    "head f -1 f": "==> f <==\nb 2\n\n==> f <==\nb 2\n",
    "head -qn1 f none f || echo failed": "b 2\nb 2\nfailed\n",
    "head -n 1x f 2>&1": "head: invalid number: '1x'\n",
    "cut -f1 -c1 f 2>&1": "cut: options '-f 1' and '-c 1' cannot be combined\n",
    "echo //4A | base64 -d | head -c2 | base64": "//4=\n",
    "xargs -n1 < f": "b\n2\na 1\né\n",
    "xargs -I{} echo [{}] < f": "[b 2]\n[a 1]\n[é]\n",
    "xargs -L2 echo < f": "b 2 a 1\né\n",
    "xargs -d'\\n' -rn1 -P4 echo < f": "b 2\n'a 1'\né\n",
    "printf 'a b\\0c\\0' | xargs -0 --max-args=1": "a b\nc\n",
    "true | xargs echo once; true | xargs -r echo never": "once\n",
    "echo '$(pwd);ls' | xargs echo": "$(pwd);ls\n",
    "echo f none | xargs -n1 tail -n1; echo $?": "é123\n",
    "export A=1; echo A | xargs printenv": "1\n",
    "echo //4A6Q== | base64 -d > bin; echo bin f | xargs cat | head -c5 | base64": "//4A6WI=\n",
    "echo x | xargs nonesuch; echo $?": "127\n",
    "paste -sd, < f": "b 2,'a 1',é\n",
    "seq 4 | paste -d: - -": "1:2\n3:4\n",
    "mv /afs/none /tmp 2>&1; echo $?": "mv: cannot stat '/afs/none': No such file or directory\n1\n",
    "(read -r first; head -n1) < f": "'a 1'\n",
    'echo "it\'s" | xargs || echo refused': "refused\n",
}


def test_custom_commands_match_gnu_output(worker):
    body = """await ctx.fs.writeFile("/work/f", args.text);
        const printed = {};
        for (const each of args.commands) printed[each] = (await ctx.sh(each, { cwd: "/work" })).stdout;
        return printed"""
    assert worker.evaluate_script(body, {"text": TEXT, "commands": list(EXPECTED_OUTPUT)}) == EXPECTED_OUTPUT
