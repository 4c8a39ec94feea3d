/**
 * A build step that corrects the libraries within a minified bundle, where they offer no extension point.
 * The build fails when a library's update changes the code that a patch expects.
 */

type Patch = [purpose: string, original: string, replacement: string];

/** In `original`, `{name}` stands for a minified identifier and `…` for any code. `replacement` can use both. */
const PATCHES: Record<string, Patch[]> = {
  shell: [
    ["exact integers in variables and tests", "Number.parseInt(", "patchHooks.parseInteger("],
    [
      "64-bit literals",
      '({text}){if({text}.includes("#")){let {parts}={text}.split("#");if({parts}.length!==2)',
      "({text}){return patchHooks.parseLiteral({text});if(0){let {parts};if(0)",
    ],
    [
      "64-bit operators",
      '({left},{right},{operator}){switch({operator}){case"+":return {left}+{right};',
      "({left},{right},{operator}){let result=patchHooks.applyOperator({left},{right},{operator});" +
      "if(result!==void 0)return result;switch({operator}){",
    ],
    [
      "64-bit assignments",
      '({left},{right},{operator}){switch({operator}){case"=":return {right};case"+=":',
      '({left},{right},{operator}){return patchHooks.applyAssignment({left},{right},{operator});switch(0){case"+=":',
    ],
    [
      "64-bit increments",
      '.operator==="++"?{value}+1:{value}-1',
      '.operator[0]==="+"?patchHooks.applyOperator({value},1,"+"):patchHooks.applyOperator({value},1,"-")',
    ],
    [
      "64-bit unary operators",
      'case"+":return+{value};case"!":return {value}===0?1:0;case"~":return~{value};',
      'case"!":return {value}===0?1:0;case"~":return patchHooks.applyOperator({value},-1,"^");',
    ],
    [
      "two opening parentheses within `$(( ))`",
      ':{character}==="("&&{text}[{index}+1]==="("?({stack}.push("arith"),{index}+=2):',
      ":",
    ],
    [
      "a command reports what it does not support, and consumes the standard input that it shares with the next",
      '.hashTable.set({name},{path}));let {isOwn}={a}||{b}||{own}.length>0,{stdin}={isOwn}?{own}:{ctx}.state.groupStdin||"",{isRead}=!1…' +
      "internalStdinConsumed:{result}.internalStdinConsumed??({isRead}?{own}.length:0)",
      "$&,...patchHooks.recordUnsupported({ctx},{result}.stderr),...{isOwn}||patchHooks.advanceStdin({ctx}.state,{name},{result}.internalStdinConsumed??({isRead}?{stdin}.length:0))",
    ],
    [
      "so does a command substitution",
      "await {ctx}.executeScript({part}.body),{exitCode}={result}.exitCode;{restore}(),{ctx}.state.suppressVerbose",
      "await {ctx}.executeScript({part}.body),{exitCode}={result}.exitCode;" +
      "patchHooks.restoreExceptStdin({ctx}.state,{restore}),{ctx}.state.suppressVerbose",
    ],
    [
      "so does a subshell",
      "({ctx},{node},{prepared}.stdin??{stdin},{execute},{isOwn}||{prepared}.stdin!==void 0))}finally{{restore}()}",
      "({ctx},{node},{prepared}.stdin??{stdin},{execute},{isOwn}||{prepared}.stdin!==void 0))}" +
      "finally{{isOwn}||{stdin}?{restore}():patchHooks.restoreExceptStdin({ctx}.state,{restore})}",
    ],
    [
      "`set -e` does not apply within a command that `&&`, `||` or `!` tests",
      '{operator}={index}>0?{node}.operators[{index}-1]:null;if({operator}==="&&"&&{exitCode}!==0||{operator}==="||"&&{exitCode}===0)continue;' +
      "let {result}=await this.executePipeline({pipeline});",
      '{operator}={node}.operators[{index}-1];if({operator}===({exitCode}?"&&":"||"))continue;' +
      "let {result}=await({node}.operators[{index}]||{pipeline}.negated?" +
      "patchHooks.runAsCondition(this.ctx.state,()=>this.executePipeline({pipeline})):this.executePipeline({pipeline}));",
    ],
    [
      "a background job succeeds, and `set -e` applies to a function that ends in a failed `&&`",
      "let {isShortCircuited}={lastIndex}<{node}.pipelines.length-1,{isSafe}=this.ctx.state.errexitSafe;" +
      "if(this.ctx.state.errexitSafe={isShortCircuited}||{isNegated}||{isSafe},this.ctx.state.options.errexit&&{exitCode}!==0",
      "if({node}.background)patchHooks.recordJob(this.ctx.state,{exitCode}),{exitCode}=0;" +
      'if({node}.pipelines.at(-1)?.commands[0]?.type==="SimpleCommand")this.ctx.state.errexitSafe=!1;$&',
    ],
    [
      "`wait`",
      'if({name}==="wait")return {success};if({name}==="type")return await {type}({ctx},{args},',
      'if({name}==="wait")return patchHooks.waitForJobs({ctx}.state,{args});$&',
    ],
    [
      "`$EPOCHSECONDS` and `$EPOCHREALTIME`",
      'case"BASH_VERSION":return {version};case"!":',
      'case"EPOCHSECONDS":return String(Math.floor(Date.now()/1e3));case"EPOCHREALTIME":return(Date.now()/1e3).toFixed(6);$&',
    ],
    [
      "a command substitution does not inherit `set -e`",
      "{ctx}.state.suppressVerbose=!0;try{let {result}=await {ctx}.executeScript({part}.body),",
      "{ctx}.state.options={...{ctx}.state.options,errexit:!1};$&",
    ],
    [
      "`read` decodes its line",
      'let {unescape}={text}=>{isRaw}?{text}:{text}.replace(/\\\\(.)/g,"$1");if({names}.length===1&&{names}[0]==="REPLY")' +
      'return {ctx}.state.env.set("REPLY",{unescape}({line})),',
      "{line}=patchHooks.decodeLine({line});$&",
    ],
    [
      "so does `mapfile`",
      '`mapfile: string length limit exceeded (${{ctx}.limits.maxStringLength} bytes)`,"string_length");{lines}.push({line})',
      "$&,{lines}[{lines}.length-1]=patchHooks.decodeLine({line})",
    ],
    [
      "a redirection converts between standard error, which is text, and binary standard output",
      '?"binary":"utf8",{getEncoding}={unused}=>{encoding},{stdout:{outRoute},stderr:{errorRoute}}={routes};if({out}!==""||{error}!==""){',
      '$&if({encoding}==="binary")if({outRoute}.kind==="live-stderr"){out}=patchHooks.decodeBytes({out});' +
      'else if({errorRoute}==={outRoute}||{errorRoute}.kind==="live-stdout"){error}=patchHooks.encodeText({error});',
    ],
    [
      "`ls -l` shows the mode",
      '={status}.isDirectory?"drwxr-xr-x":"-rw-r--r--"',
      "=patchHooks.formatSymbolicMode({status})",
    ],
    [
      "so does `ls -l` of one file",
      "{time}={status}.mtime??new Date(0),{date}={formatDate}({time});return{stdout:`-rw-r--r-- 1",
      "{time}={status}.mtime??new Date(0),{date}={formatDate}({time});return{stdout:`${patchHooks.formatSymbolicMode({status})} 1",
    ],
    [
      "`env` exports its assignments",
      "{variables}=new Map({ctx}.env);for(let {name} of {unset}){variables}.delete({name});",
      "{variables}=new Map(Object.entries({ctx}.exportedEnv));for(let {name} of {unset}){variables}.delete({name});",
    ],
    [
      "`env` runs its command in a new shell",
      'exec("command",{cwd:{ctx}.cwd,env:{toRecord}({variables}),replaceEnv:!0,',
      "$&newShell:!0,",
    ],
    [
      "`mapfile` takes attached option values",
      '="MAPFILE",{index}=0;for(;{index}<{args}.length;){',
      '="MAPFILE",{index}=0;for({args}={args}.flatMap(word=>/^(-[dnOs])(.+)/s.exec(word)?.slice(1)??word);{index}<{args}.length;){',
    ],
    [
      "a background job runs in a subshell",
      "async executeStatement({node}){if(",
      "async executeStatement({node}){if({node}.background){node}=patchHooks.wrapInSubshell({node});if(",
    ],
    [
      "a failed redirection gives the server's reason",
      "let {code}={getCode}({error}),{reason}={code}&&{reasons}.get({code});",
      "let {code}={getCode}({error}),{reason}={reasons}.has({code})&&{error}.message;",
    ],
    [
      "`$SHELLOPTS`, which each new shell computes, is sorted without a collator",
      "enabled:{options}[{name}]}))].sort(({left},{right})=>{left}.name.localeCompare({right}.name))",
      "enabled:{options}[{name}]}))].sort(({left},{right})=>{left}.name<{right}.name?-1:1)",
    ],
    [
      "a glob that ends in a slash",
      'let {simple}={pattern}.replace(/\\*\\*+/g,"*");{paths}=await this.expandSimple({simple})}',
      '$&if({pattern}.endsWith("/")){paths}=await patchHooks.selectDirectories({paths},this);',
    ],
  ],
  zod: [
    [
      "classes share the accessors of a method, which leaves a third as many objects to freeze",
      "{key},{configurable:!0,get(){return this==null?{method}:{own}(this,{key},{method}.bind(this))}," +
      "set({value}){{own}(this,{key},{value})}}",
      "{key},(patchHooks[{key}+':']??=new Map).getOrInsertComputed({method},()=>({configurable:!0," +
      "get(){return this==null?{method}:{own}(this,{key},{method}.bind(this))},set(value){{own}(this,{key},value)}}))",
    ],
  ],
  jq: [["output keeps its outer white space", ".toString().trim(),stderr:", ".toString(),stderr:"]],
};

function applyPatch(code: string, [purpose, original, replacement]: Patch): string {
  const seenNames = new Set<string>();
  const source = original.split(/(\{\w+\}|…)/).map((part, index) => {
    if (index % 2 === 0) return part && RegExp.escape(part);
    if (part === "…") return "[^]*?";
    const name = part.slice(1, -1);
    return seenNames.has(name) ? `\\k<${name}>` : (seenNames.add(name), `(?<![\\w$])(?<${name}>[\\w$]+)`);
  });
  const patched = code.replace(new RegExp(source.join(""), "g"), replacement.replace(/\{(\w+)\}/g, "$$<$1>"));
  if (patched === code) throw new Error(`The patch for "${purpose}" no longer applies.`);
  return patched;
}

const [bundleName, path] = Deno.args;
Deno.writeTextFileSync(
  path,
  "const patchHooks = {};" + PATCHES[bundleName].reduce(applyPatch, Deno.readTextFileSync(path)),
);
