package faults

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"qubicle/test/harness"
)

const escapes = "\x1b]0;owned\a\x1b[2J\u202e\u009b"

type attack struct {
	status int
	said   string
	do     func(*fakeGuest)
}

func inFolder(name string) func(*fakeGuest) {
	return returns(func(p *packer) string { return p.tree("40000 "+name, p.tree("100644 config", p.blob("x"))) })
}

// commits returns a harmless tree, and a commit of the one that build makes from it.
func commits(build func(p *packer, tree string) string) func(*fakeGuest) {
	return func(d *fakeGuest) {
		var files, history packer
		tree := files.tree("100644 f", files.blob("x"))
		head := history.object("commit", fmt.Appendf(nil, "tree %s\nauthor a <a@example.com> 1 +0000\ncommitter a <a@example.com> 1 +0000\n\nm\n",
			build(&history, tree)))
		_ = d.finish(fields{"tree": tree, "head": head}, files.pack(), history.pack()).CloseWrite()
	}
}

func forever(do func()) {
	for {
		do()
	}
}

// Each attack names the message of the first guard that it meets. Those that end
// in a colon are the message IDs of git's fsck.
var attacks = map[string]attack{
	"control":  {0, "1 file changed", returns(func(p *packer) string { return p.tree("100644 f", p.blob("changed")) })},
	"one-more": {0, "1 file changed", returns(func(p *packer) string { return p.tree("100644 f", p.blob("a\n"), "100644 g", p.blob("")) })},

	"dot-dot":       {125, "hasDotdot:", inFolder("..")},
	"dot":           {125, "hasDot:", inFolder(".")},
	"dot-git":       {125, "hasDotgit:", inFolder(".git")},
	"dot-git-case":  {125, "hasDotgit:", inFolder(".GiT")},
	"dot-git-short": {125, "hasDotgit:", inFolder("GIT~1")},
	"dot-git-ntfs":  {125, "hasDotgit:", inFolder(".git .")},
	"dot-git-hfs":   {125, "hasDotgit:", inFolder(".g\u200cit")},
	"slash":         {125, "fullPathname:", inFolder("a/../../b")},
	"absolute":      {125, "fullPathname:", inFolder("/tmp")},
	"long-name":     {125, "forbidden path nnnn", inFolder(strings.Repeat("n", 4096))}, // newer gits refuse a longer one themselves
	"write-through-link": {125, "duplicateEntries:", returns(func(p *packer) string {
		return p.tree("120000 d", p.blob(".."), "40000 d", p.tree("100644 f", p.blob("x")))
	})},
	"gitlink":      {125, "forbidden path s\n", returns(func(p *packer) string { return p.tree("160000 s", strings.Repeat("1", 40)) })},
	"missing-blob": {125, "did not receive expected object 1111", returns(func(p *packer) string { return p.tree("100644 f", strings.Repeat("1", 40)) })},
	"blob-as-tree": {125, "tree is missing", returns(func(p *packer) string { return p.blob("x") })},
	"option-as-id": {125, "no object name", returns(func(*packer) string { return "--output=../../../../../../planted" })},
	"file-bomb": {125, "more than 1000 files", returns(func(p *packer) string {
		// Four files to a folder, or the limit on folders would be reached first.
		empty := p.blob("")
		return p.repeated(p.tree("100644 c", empty, "100644 d", empty, "100644 e", empty, "100644 f", empty), 60)
	})},
	"folder-bomb": {125, "more than 1000 folders", returns(func(p *packer) string { return p.repeated(p.tree(), 60) })},
	"size-bomb": {125, "over the limit of 8 MiB", returns(func(p *packer) string {
		return p.repeated(p.tree("100644 f", p.blob(strings.Repeat("x", 1<<20))), 8)
	})},
	"deep-tree": {125, "forbidden path deep/deep/", returns(func(p *packer) string {
		tree := p.tree("100644 f", p.blob(""))
		for range 5000 {
			tree = p.tree("40000 deep", tree)
		}
		return tree
	})},
	"inflation": {125, "past max_size", returns(func(p *packer) string { p.header(3, 1<<40); return strings.Repeat("1", 40) })},
	"lying-size": {125, "not the size", returns(func(p *packer) string {
		p.header(3, 1)
		p.deflate(make([]byte, 1<<20))
		return strings.Repeat("1", 40)
	})},
	"delta":       {125, "it holds a delta", returns(func(p *packer) string { p.header(7, 10); return strings.Repeat("1", 40) })},
	"object-bomb": {125, "1073741824 objects, and max_files allows", returns(func(p *packer) string { p.count = 1 << 30; return strings.Repeat("1", 40) })},
	"endless-pack": {125, "far longer", func(d *fakeGuest) {
		stream := d.finish(fields{"tree": strings.Repeat("1", 40)}, []byte("PACK\x00\x00\x00\x02\x00\x00\x00\x01\x31\x78\x01"))
		forever(func() { _, _ = stream.Write(bytes.Repeat([]byte{0, 0, 0, 0xff, 0xff}, 4096)) })
	}},
	"commit-with-dot-git": {0, "hasDotgit:", commits(func(p *packer, tree string) string { return p.tree("40000 .git", tree) })},
	"commit-bomb":         {0, "more files are changed than max_files allows", commits(func(p *packer, tree string) string { return p.repeated(tree, 20) })},

	"endless-output": {0, "1 file changed", func(d *fakeGuest) {
		d.sendEvents(fields{"kind": "started"}, fields{"kind": "exited"})
		var p packer
		_, _ = d.send('r', fields{"tree": p.tree("100644 f", p.blob("x"))}, p.pack()).CloseWrite(), d.streams['2'].CloseWrite()
		forever(func() { _, _ = d.streams['1'].Write(make([]byte, 4096)) })
	}},
	"exit-before-start": {125, `"exited" out of turn`, func(d *fakeGuest) { d.sendEvents(fields{"kind": "exited"}) }},
	"started-twice":     {125, `"started" out of turn`, func(d *fakeGuest) { d.sendEvents(fields{"kind": "started"}, fields{"kind": "started"}) }},
	"status-256":        {125, `"exited" out of turn`, func(d *fakeGuest) { d.sendEvents(fields{"kind": "started"}, fields{"kind": "exited", "status": 256}) }},
	"huge-frame":        {125, "4294967295 bytes where at most", func(d *fakeGuest) { _, _ = d.streams['c'].Write([]byte{0xff, 0xff, 0xff, 0xff}) }},
	"not-json":          {125, "malformed message: invalid character", func(d *fakeGuest) { _, _ = d.streams['c'].Write([]byte("\x00\x00\x00\x03\x1b]0")) }},
	"unknown-field":     {125, `unknown field "more"`, func(d *fakeGuest) { d.sendEvents(fields{"kind": "started", "more": 1}) }},
	"cut-mid-frame":     {125, "the guest died", func(d *fakeGuest) { d.conn.cut([]byte{0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 'x'}) }},
	"forbidden-stream":  {125, "stream that it may not ('c')", func(d *fakeGuest) { d.open('c') }},
	"gateway-stream":    {125, "stream that it may not ('g')", func(d *fakeGuest) { d.open('g') }}, // on Qubes the caller serves nothing
	"signing-stream":    {125, "stream that it may not ('s')", func(d *fakeGuest) { d.open('s') }},
	"silent-at-once":    {125, "stopped answering", func(*fakeGuest) {}},
	"silent-later":      {124, "stopped answering", func(d *fakeGuest) { d.sendEvents(fields{"kind": "started"}) }},
	"escapes-in-errors": {125, `the guest failed: \x1b]0;owned`, func(d *fakeGuest) {
		for range 1000 {
			d.sendEvents(fields{"kind": "notice", "message": escapes})
		}
		d.sendEvents(fields{"kind": "failed", "message": escapes})
	}},
	"escapes-in-result": {125, `not all files came back, because \x1b]0;owned`, func(d *fakeGuest) {
		var p packer
		tree := p.tree("120000 "+escapes, p.blob("/"+escapes))
		_ = d.finish(fields{"tree": tree, "left_out": []string{escapes}, "problem": escapes}, p.pack()).CloseWrite()
	}},
}

func TestAHostileGuest(t *testing.T) {
	t.Parallel()
	for name, attack := range attacks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			config := "[profile.default]\nmax_files = 1000\nmax_size = \"8MiB\"\n"
			if strings.HasPrefix(name, "silent") {
				config += "timeout = \"1s\"\nconnect_timeout = \"10s\"\n"
			}
			w.Configure(config)
			w.Write("qubes/agent-dvm/rpc/qubicle.Run", "#!/bin/sh\n"+harness.HelperVariable+"=fake-guest exec qubicle.test "+name+"\n")
			w.Sh("chmod +x $QREXEC_TEST_DIR/agent-dvm/rpc/*; echo a >f; git init -q; git add f; git commit -qm one")
			const outside = `cd ..; find . -path ./qubes -prune -o -path ./home/.local -prune -o ! -type d -printf '%p %s %T@\n' | grep -v peak`
			before, project := w.Sh(outside), w.Fingerprint("project", true)

			p := w.Start("/usr/bin/time -qf %M -o ../peak qubicle run --layer qubes -- true >/dev/null")
			p.Exits(attack.status, attack.said)
			show := "qubicle show; qubicle show --json"
			if w.Sh("ls $RUNS") == "" {
				show = "fails 1 'has no runs' qubicle show"
			}
			said := p.Stderr.String() + w.Sh("exec 2>&1; qubicle list; qubicle list --json; "+show)
			if strings.ContainsAny(said, "\x1b\a\u202e\u009b") || len(said) > 20_000 {
				t.Errorf("raw or endless text from the guest: %.2000q", said)
			}
			harness.Equal(t, w.Sh(outside), before)
			harness.Equal(t, w.Fingerprint("project", true), project)
			w.Sh(`test "$(cat ../peak)" -lt 200000`) // KiB, with room for the race detector
		})
	}
}

// The files are counted only if a result has a new path.
func TestOneFileMoreThanTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\nmax_files = 1\n")
	w.Write("qubes/agent-dvm/rpc/qubicle.Run", "#!/bin/sh\n"+harness.HelperVariable+"=fake-guest exec qubicle.test control\n")
	w.Sh("chmod +x $QREXEC_TEST_DIR/agent-dvm/rpc/*; echo a >f")
	w.Start("qubicle run --layer qubes -- true").Exits(0, "1 file changed")
	w.Write("qubes/agent-dvm/rpc/qubicle.Run", "#!/bin/sh\n"+harness.HelperVariable+"=fake-guest exec qubicle.test one-more\n")
	w.Start("qubicle run --layer qubes -- true").Exits(125, "it has more than 1 files")
}
