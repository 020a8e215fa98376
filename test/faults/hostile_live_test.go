package faults

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/mux"
	"qubicle/test/harness"
)

// A liveAttack answers the operation that its command makes the holder send.
type liveAttack struct {
	command string
	status  int
	said    string
	serve   func(stream *mux.Stream)
}

func reply(stream *mux.Stream, f fields) { _ = frame.Write(stream, f) }

func flood(w io.Writer, block []byte) {
	for {
		if _, err := w.Write(block); err != nil {
			return
		}
	}
}

// sends is an attack that replies, and then writes body.
func sends(body string) func(*mux.Stream) {
	return func(stream *mux.Stream) {
		reply(stream, fields{})
		_, _ = io.WriteString(stream, body)
	}
}

func packet(content string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(content)))) + content
}

// archive is an attack that sends a tar of empty entries, the first of which is a folder.
func archive(headers ...tar.Header) func(*mux.Stream) {
	var body strings.Builder
	w := tar.NewWriter(&body)
	for _, header := range append([]tar.Header{{Name: ".", Typeflag: tar.TypeDir}}, headers...) {
		_ = w.WriteHeader(&header)
	}
	_ = w.Close() // it fails for an entry whose content is missing, as one attack intends
	return sends(body.String())
}

func snapshotOf(extra fields, build func(p *packer) string) func(*mux.Stream) {
	return func(stream *mux.Stream) {
		var p packer
		work := fields{"tree": build(&p)}
		maps.Copy(work, extra)
		reply(stream, fields{})
		reply(stream, work)
		_, _ = stream.Write(p.pack())
	}
}

func oneFile(p *packer) string { return p.tree("100644 f", p.blob("changed")) }

const (
	shell   = "qubicle shell -- true"
	copyOut = "qubicle cp :x out"
	show    = "qubicle show"
)

var liveAttacks = map[string]liveAttack{
	"shell-control":      {shell, 3, "said", sends(packet("2said") + packet(`x{"status":3}`))},
	"shell-huge-reply":   {shell, 125, "4294967295 bytes where at most", func(s *mux.Stream) { flood(s, bytes.Repeat([]byte{0xff}, 4096)) }},
	"shell-bad-reply":    {shell, 125, "malformed message", func(s *mux.Stream) { _, _ = io.WriteString(s, packet(escapes)) }},
	"shell-no-reply":     {shell, 125, "broke off before it had answered", func(*mux.Stream) {}},
	"shell-problem":      {shell, 125, `\x1b]0;owned`, func(s *mux.Stream) { reply(s, fields{"problem": strings.Repeat(escapes, 500)}) }},
	"shell-huge-packet":  {shell, 125, "4294967295 bytes where at most", sends("\xff\xff\xff\xff")},
	"shell-empty-packet": {shell, 125, "an empty packet", sends(packet(""))},
	"shell-cut":          {shell, 125, "its guest broke off", sends(packet("1abc")[:6])},
	"shell-status-256":   {shell, 125, "no valid exit status", sends(packet(`x{"status":256}`))},
	"shell-exit-message": {shell, 1, `\x1b]0;owned`, sends(packet(`x{"status":1,"problem":"\u001b]0;owned"}`))},
	// These are packets that only a holder may send.
	"shell-notice": {shell, 125, "kind 'n' out of turn", sends(packet("n" + escapes))},
	"shell-detach": {shell, 125, "kind 'd' out of turn", sends(packet("d"))},
	"shell-acks":   {shell, 125, "kind 'a' out of turn", sends(strings.Repeat(packet("a"), 100))},

	"cp-control":   {copyOut + "; rm out/f; rmdir out", 0, "", archive(tar.Header{Name: "f"})},
	"cp-dot-dot":   {copyOut, 1, "no valid path", archive(tar.Header{Name: "../../planted"})},
	"cp-absolute":  {copyOut, 1, "no valid path", archive(tar.Header{Name: "/tmp/planted"})},
	"cp-two-tops":  {copyOut, 1, "more than one file or folder", archive(tar.Header{Name: "."})},
	"cp-twice":     {copyOut, 1, "file exists", archive(tar.Header{Name: "f"}, tar.Header{Name: "f"})},
	"cp-hard-link": {copyOut, 1, "a link or a special file", archive(tar.Header{Name: "l", Typeflag: tar.TypeLink, Linkname: "../../f"})},
	"cp-device":    {copyOut, 1, "a link or a special file", archive(tar.Header{Name: "d", Typeflag: tar.TypeBlock})},
	"cp-huge-file": {copyOut, 1, "over the limit of 8 MiB", archive(tar.Header{Name: "f", Size: 1 << 62})},
	"cp-cut":       {copyOut, 1, "cut short", archive(tar.Header{Name: "f", Size: 5000})},
	"cp-escapes":   {copyOut, 1, "control character", archive(tar.Header{Name: escapes})},
	"cp-no-tar":    {copyOut, 1, "invalid tar header", sends(strings.Repeat("x", 5000))},
	"cp-endless-headers": {copyOut, 1, "cut short", func(s *mux.Stream) {
		var entry bytes.Buffer
		_ = tar.NewWriter(&entry).WriteHeader(&tar.Header{Name: ".", PAXRecords: map[string]string{"comment": strings.Repeat("x", 100_000)}})
		reply(s, fields{})
		flood(s, entry.Bytes()[:entry.Len()-512]) // the extended header alone
	}},

	"snapshot-control": {show + " >&2", 0, "1 file changed", snapshotOf(nil, oneFile)},
	"snapshot-dot-git": {show, 1, "hasDotgit:", snapshotOf(nil, func(p *packer) string { return p.tree("40000 .git", oneFile(p)) })},
	"snapshot-bomb":    {show, 1, "more than 1000 folders", snapshotOf(nil, func(p *packer) string { return p.repeated(p.tree(), 60) })},
	// With a base of its own choosing, a guest could keep a change out of the diff.
	"snapshot-forged-sync":   {show, 1, "based on a sync that was never sent", snapshotOf(fields{"sync": 1}, oneFile)},
	"snapshot-negative-sync": {show, 1, "based on a sync that was never sent", snapshotOf(fields{"sync": -1}, oneFile)},
	"snapshot-forged-merge":  {"qubicle apply --branch b --accept-risky; git log -1 --format='%p.' b | wc -w >&2; qubicle undo", 0, "\n1\n", snapshotOf(fields{"merging": "--all"}, oneFile)},
	"snapshot-flood":         {show, 1, "bytes where at most", func(s *mux.Stream) { reply(s, fields{}); flood(s, bytes.Repeat([]byte{0xff}, 4096)) }},
	"sync-no-snapshot":       {"qubicle sync", 1, "it sent no snapshot", func(s *mux.Stream) { reply(s, fields{"unchanged": true}) }},
}

// otherAttacks are those whose tests need more than a command.
var otherAttacks = map[string]func(*mux.Stream){
	"stall": func(*mux.Stream) { select {} },
	"trickle": func(s *mux.Stream) {
		_, _ = s.Write([]byte{0, 0, 1, 0})
		forever(func() { _, _ = s.Write([]byte{' '}); time.Sleep(time.Second) })
	},
	"flood": func(s *mux.Stream) { reply(s, fields{}); flood(s, make([]byte, 64<<10)) },
	"view": func(s *mux.Stream) {
		reply(s, fields{})
		lines := slices.Repeat([]string{"\x1b[1;1H\x1b]52;c;ZXZpbA==\a\r\n\x1b[2J\u009b2J\x1b[8mforged" + strings.Repeat("漢\u0301\t", 100)}, 1000)
		forever(func() { reply(s, fields{"lines": lines}) })
	},
	"escapes": sends("\x1b]52;c;ZXZpbA==\a\x1b[21t\x1b[6ndrawn"),
}

func init() {
	// The file args[0] names the attack with which each operation is answered.
	harness.Helpers["fake-live-guest"] = func(args []string) error {
		d, err := acceptCall(finishWhenStopped)
		if err != nil {
			return err
		}
		d.sendEvents(fields{"kind": "started"}, fields{"kind": "running"})
		for {
			stream, err := d.link.AcceptStream()
			if err != nil {
				return nil //nolint:nilerr // the caller has hung up
			}
			name, _ := os.ReadFile(args[0])
			serve := otherAttacks[string(name)]
			if serve == nil {
				serve = liveAttacks[string(name)].serve
			}
			go func() { _, _ = io.Copy(io.Discard, stream) }()
			go func() {
				serve(stream)
				_ = stream.CloseWrite()
			}()
		}
	}
}

func finishWhenStopped(d *fakeGuest, stream *mux.Stream, kind byte) {
	for kind == 'c' {
		var message fields
		if frame.Read(stream, 1<<20, &message) != nil {
			return
		}
		if message["stop"] != nil {
			d.sendEvents(fields{"kind": "exited"})
			var p packer
			_, _, _ = d.send('r', fields{"tree": oneFile(&p)}, p.pack()).CloseWrite(), d.streams['1'].CloseWrite(), d.streams['2'].CloseWrite()
		}
	}
	_, _ = io.Copy(io.Discard, stream)
}

// startHostile detaches a run, with a terminal, whose guest is the fake one.
func startHostile(t *testing.T, settings string) *harness.World {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\nmax_files = 1000\nmax_size = \"8MiB\"\ncheckpoint = \"1h\"\n" + settings)
	w.Write("qubes/agent-dvm/rpc/qubicle.Run", "#!/bin/sh\n"+harness.HelperVariable+"=fake-live-guest exec qubicle.test "+w.Path("attack")+"\n")
	w.Sh("chmod +x $QREXEC_TEST_DIR/agent-dvm/rpc/*; echo a >f; git init -q; git add f; git commit -qm one")
	w.OnTerminal("qubicle run -d --name r --layer qubes -- true").Exits(0)
	return w
}

// checkHolderSurvives checks that the holder has used little memory, and can still end the run.
func checkHolderSurvives(w *harness.World, said ...string) {
	w.Sh(`test "$(awk '/VmHWM/ {print $2}' /proc/$1/status)" -lt 250000`, strconv.Itoa(w.Holder())) // KiB, with room for the race detector
	w.Start("qubicle stop; qubicle output").Exits(0, append(said, "1 file changed")...)
}

func TestAHostileLiveGuest(t *testing.T) {
	w := startHostile(t, "")
	project := w.Fingerprint("project", false)
	for _, name := range slices.Sorted(maps.Keys(liveAttacks)) {
		t.Log(name)
		attack := liveAttacks[name]
		w.Write("attack", name)
		p := w.Start(attack.command)
		p.Exits(attack.status, attack.said)
		if said := p.Stderr.String() + p.Stdout.String(); strings.ContainsAny(said, "\x1b\a\u202e\u009b") || len(said) > 20_000 {
			t.Errorf("raw or endless text from the guest: %.2000q", said)
		}
		w.HasOnly(".git f")
	}
	w.Write("attack", "shell-huge-reply")
	w.CheckResets("qubicle forward r 3000")
	harness.Equal(t, w.Fingerprint("project", false), project)
	checkHolderSurvives(w)
}

func TestALiveGuestThatStalls(t *testing.T) {
	t.Parallel()
	for _, attack := range []string{"stall", "trickle"} {
		t.Run(attack, func(t *testing.T) {
			w := startHostile(t, "connect_timeout = \"10s\"\n")
			w.Write("attack", attack)
			const said = "did not answer within 10s"
			attached := w.OnTerminal("exec qubicle attach")
			statuses := map[*harness.Process]int{w.Start(shell): 125, w.Start(copyOut): 1, w.Start("qubicle cp f :"): 1, w.Start(show): 1}
			w.CheckResets("qubicle forward r 3000")
			for p, status := range statuses {
				p.Exits(status, said)
			}
			attached.Prints(said)
			attached.Press("\x1dd")
			attached.Exits(0)
			checkHolderSurvives(w)
		})
	}
}

func TestAHostileRedraw(t *testing.T) {
	w := startHostile(t, "")
	for attack, shown := range map[string]string{"flood": "its screen is larger than 8 MiB", "escapes": "drawn"} {
		w.Write("attack", attack)
		s := w.OnTerminal("exec qubicle attach")
		s.Prints(shown)
		s.Press("\x1dd")
		s.Exits(0)
		harness.Equal(t, strings.Contains(s.Stdout.String(), "]52") || strings.Contains(s.Stdout.String(), "[21t"), false)
		harness.Equal(t, strings.Count(s.Stdout.String(), "\x1b[6n"), 1) // which is ours
	}
	checkHolderSurvives(w)
}

func TestAHostileScreenStaysInItsPane(t *testing.T) {
	w := startHostile(t, "")
	for attack, shown := range map[string]string{"view": "forged", "flood": "r: working", "stall": "r: working"} {
		w.Write("attack", attack)
		m := w.NewTmux(80, 24)
		m.Enter("qubicle ui")
		m.Shows(shown)
		m.Shows("q quit")
		lines := strings.Split(m.Do("capture-pane", "-p"), "\n")
		harness.Contains(t, lines[0]+lines[2]+lines[23], "Qubicle: project", "> r ", "q quit")
		for _, line := range lines[4:22] {
			harness.Equal(t, line == "" || strings.HasPrefix(line, "│"), true)
		}
		harness.Equal(t, m.Do("list-buffers"), "")
		m.Do("send-keys", "q")
		m.ShowsPrompt()
	}
	checkHolderSurvives(w)
}

func TestAFloodOfKeptState(t *testing.T) {
	w := startHostile(t, "keep = [\"~/notes\"]\n")
	w.Write("attack", "flood")
	checkHolderSurvives(w, "the kept state was not saved: it is larger than 256 MiB")
	w.Sh(`test "$(du -sm $RUNS | cut -f1)" -lt 5`)
}

func TestAFloodOnAPortThatNobodyReads(t *testing.T) {
	w := startHostile(t, "")
	w.Write("attack", "flood")
	address := strings.Trim(w.Sh("qubicle forward r 3000 | cut -d/ -f3"), "\n")
	for range 20 {
		conn, err := net.Dial("tcp", address)
		harness.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		_, err = io.CopyN(io.Discard, conn, 1<<20)
		harness.Must(t, err)
	}
	checkHolderSurvives(w)
}

// The host never unpacks kept state. The guest of a resume does, and off Qubes that is this machine.
func TestHostileKeptStateIsNotRestored(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\nkeep = [\"~/notes\"]\n")
	w.Sh("qubicle run --name r -- true")
	for _, header := range []tar.Header{
		{Name: "notes", Typeflag: tar.TypeSymlink, Linkname: w.Dir}, {Name: ".bashrc"}, {Name: "notes/../../planted"}, {Name: w.Path("planted")},
	} {
		var body bytes.Buffer
		compressed := gzip.NewWriter(&body)
		entries := tar.NewWriter(compressed)
		harness.Must(t, errors.Join(entries.WriteHeader(&header), entries.Close(), compressed.Close()))
		w.Write("kept", body.String())
		w.Start("cp ../kept $RUNS/*/result*/kept; qubicle resume r -- true").Exits(125, "not a file below a path in keep", "--continue")
	}
}
