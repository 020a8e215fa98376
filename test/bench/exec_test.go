package bench

import (
	"os"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// BenchmarkExec measures in Go's source tree, and then with ten times the files in an ignored folder.
func BenchmarkExec(b *testing.B) {
	w := harness.NewWorld(b)
	w.WithPodman()
	w.Env = append(w.Env, "PATH="+os.Getenv("QUBICLE_AGENTS")+"/node_modules/.bin:"+strings.TrimSpace(w.Sh("echo $PATH")))
	bare := w.DirectCommand("bwrap", "--unshare-all", "--ro-bind", "/", "/", "true")
	alone, inSession := w.DirectCommand("qubicle", "exec", "--", "true"), w.DirectCommand("qubicle", "exec", "--session", "bench", "--", "true")
	measure := func(size string) {
		w.Sh("sync; sleep 2; qubicle exec -- true")
		b.Run(size+"/exec_beside_bwrap", func(b *testing.B) { harness.Compare(b, 61, alone, bare) })
		inSession()
		b.Run(size+"/session_beside_bwrap", func(b *testing.B) { harness.Compare(b, 201, inSession, bare) })
		w.Sh("qubicle stop bench")
	}
	w.Sh("git init -q; echo build >.git/info/exclude")
	measure("empty")
	goTrees(w, 1)
	measure("11000_files")
	changing, status := w.DirectCommand("qubicle", "exec", "--", "sh", "-c", "echo >>src1/go.mod"), w.DirectCommand("git", "status", "--short")
	b.Run("11000_files/one_change_beside_none+two_status", func(b *testing.B) {
		harness.Compare(b, 21, changing, func() { alone(); status(); status() })
	})
	b.Run("11000_files/first_exec_beside_cp", func(b *testing.B) {
		harness.CompareAfter(b, 3, func() { w.Sh("qubicle drop --caches; rm -rf ../copy; sync") }, alone, w.DirectCommand("cp", "-a", "src1", "../copy"))
	})
	for _, other := range [][]string{
		{"codex", "sandbox", "--", "true"},
		{"podman", "--runtime=runc", "run", "--rm", "--network=none", "--entrypoint=true", "tiny"},
		{"srt", "true"},
	} {
		b.Run("11000_files/"+other[0]+"_beside_bwrap", func(b *testing.B) { harness.Compare(b, 7, w.DirectCommand(other...), bare) })
	}
	w.Sh("mkdir build; for i in $(seq 10); do cp -al src1 build/$i; done")
	measure("ten_times")
}

// BenchmarkSearchForPrivateFiles measures the first start, and a start with a toolchain of 110,000 files.
func BenchmarkSearchForPrivateFiles(b *testing.B) {
	plain, large := harness.NewWorld(b), harness.NewWorld(b)
	goTrees(large, 1)
	large.Sh("mkdir ~/sdk; for i in $(seq 10); do cp -al src1 ~/sdk/$i; done; rm -rf src1 .git; sync; sleep 2")
	inPlain, inLarge := plain.DirectCommand("qubicle", "exec", "--", "true"), large.DirectCommand("qubicle", "exec", "--", "true")
	inLarge()
	b.Run("large_toolchain_beside_none", func(b *testing.B) { harness.Compare(b, 21, inLarge, inPlain) })
	b.Run("first_start_beside_find", func(b *testing.B) {
		harness.CompareAfter(b, 5, func() { plain.Sh("rm -rf ~/.cache/qubicle/private") }, inPlain,
			func() { plain.Sh("find /usr /etc /opt ! -perm -o=r >/dev/null 2>&1 || true") })
	})
}
