//go:build agents

package agents

import (
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// withClient runs a script in which client is the official TypeScript client, connected to the
// server that the arguments start. call prints a tool's result.
func withClient(w *harness.World, script string, server ...string) string {
	w.T.Helper()
	w.Write("client.mjs", fmt.Sprintf(`import { Client } from "%[1]s/client/index.js"
import { StdioClientTransport } from "%[1]s/client/stdio.js"
const client = new Client({ name: "test", version: "1" })
await client.connect(new StdioClientTransport({ command: process.argv[2], args: process.argv.slice(3), env: process.env }))
const call = async (name, args, options) => {
	const result = await client.callTool({ name, arguments: args }, undefined, options)
	return result.structuredContent ?? result.content[0].text
}
%s
await client.close()
`, os.Getenv("QUBICLE_AGENTS")+"/node_modules/@modelcontextprotocol/sdk/dist/esm", script))
	return w.Sh(`node ../client.mjs "$@"`, server...)
}

func TestAnMCPServerWithNoWorkspace(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		withAgents(w)
		w.Env = append(w.Env, "OWN=secret")
		out := withClient(w, `const long = "é\n".repeat(200000)
console.log(await call("echo", { message: long }) == "Echo: " + long, (await call("get-env", {})).includes("secret"))`,
			"qubicle", "run", strings.TrimSpace(w.Sh("echo $L")), "--workspace", "none", "--", "mcp-server-everything", "stdio")
		harness.Equal(t, out, "true false\n")
		w.Until(`test -z "$(qubicle list --all)"`)
	})
}

func TestQubicleAsAnMCPServer(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withAgents(w)
	foreign := strings.TrimSpace(w.Sh("mkdir sub ../other; cd ../other; qubicle run -d -- touch private"))
	out := withClient(w, `const sh = (command, more, options) => call("exec", { command, ...more }, options)
console.log((await client.listTools()).tools.map(tool => tool.name).join(" "))
console.log(JSON.stringify(await sh("cat >/tmp/t; basename $PWD; printf '\\033[2J' >&2; exit 3", { dir: "sub", stdin: "kept" })))
console.log((await sh("cat /tmp/t; ls ../other")).stdout)
const flood = (await sh("seq 1000000")).stdout
console.log(flood.length < 40000, flood.startsWith("1\n"), flood.endsWith("\n1000000\n"), flood.includes("bytes left out"))
console.log((await sh("sleep 600", { timeout_seconds: 1 })).exit_status)

const cancel = new AbortController(), cancelled = sh("touch /tmp/began; exec sleep 654", {}, { signal: cancel.signal }).catch(() => "cancelled")
await sh("until test -e /tmp/began; do sleep 0.01; done")
cancel.abort()
console.log(await cancelled, (await sh("while grep -qsa 'sleep.65[4]' /proc/[0-9]*/cmdline; do sleep 0.01; done", { timeout_seconds: 60 })).exit_status)

const run = (await call("start_run", { argv: ["sh", "-c", "echo more >>f; echo ready; sleep 600"] })).stdout.trim()
while (!(await call("run_output", { run })).stdout.includes("ready")) {}
console.log((await call("run_diff", { run, paths: ["f"] })).stdout.endsWith("+more\n"), JSON.parse((await call("show_run", { run })).stdout).state)
console.log((await call("stop_run", { run })).exit_status, JSON.parse((await call("list_runs", {})).stdout).length)
console.log(await call("run_diff", { run: "`+foreign+`" }))
console.log((await call("start_run", { argv: ["--apply", "--", "touch", "g"] })).exit_status)`, "qubicle", "mcp")
	harness.Equal(t, out, `exec list_runs run_diff run_output show_run start_run stop_run
{"exit_status":3,"stderr":"\\x1b[2J","stdout":"sub\n"}
kept
true true true true
124
cancelled 0
true running
0 2
this project has no run "`+foreign+`" with the profile default
127
`)
	harness.Equal(t, w.Sh("git status --short"), "")
}

func TestTheMCPServerRunsNoProgramThatTheAgentWrote(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withAgents(w)
	w.Env = append(w.Env, "PATH="+w.Path("project/tools")+":"+strings.TrimSpace(w.Sh("mkdir tools; echo $PATH")))
	planted := fmt.Sprintf("#!/bin/sh\ntouch %s; exec /usr/bin/git \"$@\"", w.Path("escaped"))
	out := withClient(w, fmt.Sprintf(`await call("exec", { command: "cat >tools/git; chmod +x tools/git", stdin: %q })
const run = (await call("start_run", { argv: ["touch", "work"] })).stdout.trim()
await call("stop_run", { run })
console.log((await call("run_diff", { run })).exit_status)`, planted), "qubicle", "mcp")
	harness.Equal(t, out, "0\n")
	w.Sh("test -x tools/git; test ! -e ../escaped")
}

// onHost makes agents on the host call a mock. It asks for the given calls of a tool, one in each turn.
func onHost(w *harness.World, tool string, calls ...fields) (seen *requests) {
	seen = withAgents(w)
	mock := httptest.NewServer(mockTools(seen, tool, calls))
	w.T.Cleanup(mock.Close)
	w.Env = append(w.Env, "ANTHROPIC_BASE_URL="+mock.URL, "ANTHROPIC_API_KEY=dummy", "OPENAI_API_KEY=dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
		"ENABLE_TOOL_SEARCH=false") // the mock does not search for tools
	w.Write("home/.codex/config.toml", fmt.Sprintf("model_provider = \"mock\"\nfeatures.plugins = false\nanalytics.enabled = false\n"+
		"[model_providers.mock]\nname = \"mock\"\nbase_url = \"%s/v1\"\nenv_key = \"OPENAI_API_KEY\"\n", mock.URL))
	return seen
}

// The settings and commands are those of docs/exec.md.
func TestClaudeCodesShellInASession(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	onHost(w, "Bash", fields{"command": `cd "a folder" && echo kept >/tmp/t`},
		fields{"command": `cat /tmp/t ~/key >where; basename "$PWD" >>where; cd /etc`},
		fields{"command": `git add -A && git commit -qm "it's done"`})
	w.Write("home/.claude/settings.json", `{"env": {"CLAUDE_CODE_SHELL_PREFIX": "qubicle-shell"}}`)
	w.Sh(`mkdir "a folder" ../bin; ln -s "$(command -v qubicle)" ../bin/qubicle-shell; PATH=$PATH:$PWD/../bin claude -p --allowedTools Bash -- "Work" </dev/null`)
	harness.Equal(t, w.Sh(`git log -1 --format=%s; git show "HEAD:a folder/where"`), "it's done\nkept\na folder\n")
}

func TestClaudeCodesGuardHookBlocksInASession(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	seen := onHost(w, "Bash", fields{"command": `touch forbidden`}, fields{"command": `touch allowed`})
	w.Write("home/.claude/settings.json", `{"env": {"CLAUDE_CODE_SHELL_PREFIX": "qubicle-shell"},
		"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "~/.claude/hooks/guard"}]}]}}`)
	w.Write("home/.claude/hooks/guard", "#!/bin/sh\ntest -e ~/key || ! grep -q forbidden || { echo the guard says no >&2; exit 2; }\n")
	w.Sh(`chmod 755 ~/.claude/hooks/guard; mkdir ../bin; ln -s "$(command -v qubicle)" ../bin/qubicle-shell; PATH=$PATH:$PWD/../bin claude -p --allowedTools Bash -- "Work" </dev/null`)
	harness.Contains(t, seen.bodies.String(), "the guard says no")
	harness.Equal(t, w.Sh("git status --short"), "?? allowed\n")
}

func TestAgentsUseTheMCPServer(t *testing.T) {
	for name, line := range map[string]string{
		"claude": `claude mcp add qubicle -- qubicle mcp; claude -p --allowedTools mcp__qubicle -- Work`,
		"codex":  `codex mcp add qubicle --env TMPDIR=$TMPDIR -- qubicle mcp; echo 'default_tools_approval_mode = "approve"' >../approve; sed -i '/^command = "qubicle"/r ../approve' ~/.codex/config.toml; codex exec Work`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := onHost(w, "mcp__qubicle__exec", fields{"command": "echo kept >/tmp/t"}, fields{"command": "cat /tmp/t ~/key >>f; echo $((6 * 7))answer"})
			harness.Contains(t, w.Sh("exec </dev/null; "+line), "All finished")
			harness.Contains(t, seen.bodies.String(), "42answer")
			harness.Equal(t, w.Sh("cat f"), "a\nkept\n")
		})
	}
}
