package personal

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestAnEditorsAgentIsARun(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Write("project/agent", `read -r line; echo "$line" >opened; echo '{"id":1,"result":{"sessionId":"s"}}'; read -r line
			echo '{"id":9,"method":"fs/read_text_file","params":{"path":"/etc/passwd"}}'; read -r line; echo "$line" >answered; echo '{"id":2,"result":{"stopReason":"end_turn"}}'; cat`)
		p := prepare(w).Start(`{ echo '{"id":1,"method":"session/new","params":{"cwd":"'$PWD'","mcpServers":[{"env":"SECRET"}]}}'; until grep -qs sessionId ../got; do sleep 0.05; done
			echo '{"id":2,"method":"session/prompt","params":{"sessionId":"s","prompt":[]}}'; until grep -q end_turn ../got; do sleep 0.05; done; } | qubicle acp $L --name e -- sh agent >../got`)
		p.Exits(0, "refused the method fs/read_text_file", "2 files changed")
		w.HasOnly(".git .gitignore agent claude")
		harness.Contains(t, w.Sh("cat ../got"), "qubicle apply e")
		work := w.Sh("qubicle diff e; cat ../got")
		harness.Contains(t, work, "-32601")
		harness.Equal(t, strings.Contains(work, "SECRET") || strings.Contains(work, "passwd"), false)
	})
}

func TestAnEndlessMessageStopsTheAgent(t *testing.T) {
	w := prepare(newWorld(t))
	w.Start("qubicle acp -- sh -c 'touch x; cat /dev/zero; sleep 600' </dev/null").Exits(143, "a message is larger than 32 MiB", "1 file changed")
	w.Start("qubicle send $(qubicle list | awk 'NR == 2 { print $1 }') hello").Exits(1, "talks only to an editor")
	editor := w.Start("qubicle acp --name e -- sleep 600 </dev/null")
	w.Until("qubicle shell e -- true")
	w.Start("qubicle attach e </dev/null").Exits(125, "an editor is talking")
	w.Sh("qubicle stop e")
	editor.Exits(143)
	s := w.OnTerminal("qubicle acp -- true")
	s.Prints("an editor starts this command")
	s.Exits(125)
}
