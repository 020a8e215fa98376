package bench

import (
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"qubicle/test/harness"
)

func BenchmarkLiveRun(b *testing.B) {
	w := harness.NewWorld(b)
	goTrees(w, 1)
	w.Configure("[profile.default]\ncheckpoint = \"1h\"\n")
	w.Sh("qubicle run -d --name r -- sleep 3600; sleep 2; qubicle diff; git status")
	b.Run("shell_beside_bwrap", func(b *testing.B) {
		harness.Compare(b, 301, w.DirectCommand("qubicle", "shell", "r", "--", "true"), w.DirectCommand("bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"))
	})
	// The file changes again before each diff, so no snapshot can be reused.
	b.Run("diff_beside_git_status", func(b *testing.B) {
		change, status := w.DirectCommand("qubicle", "shell", "r", "--", "sh", "-c", "echo more >>src1/README.vendor"), w.DirectCommand("git", "status")
		harness.CompareAfter(b, 31, change, w.DirectCommand("qubicle", "diff", "r"), status)
	})
	b.Run("unchanged_diff_beside_git_status", func(b *testing.B) {
		harness.Compare(b, 31, w.DirectCommand("qubicle", "diff", "r"), w.DirectCommand("git", "status"))
	})
}

func BenchmarkPublishedPort(b *testing.B) {
	w := harness.NewWorld(b)
	const server = "TCP-LISTEN:$1,bind=127.0.0.1,fork,reuseaddr OPEN:/dev/zero,readbytes=1000000000"
	source, hops, published := harness.FreePort(b), harness.FreePort(b), harness.FreePort(b)
	w.Daemon("exec socat -b 262144 -U "+server, source)
	w.Daemon("exec socat UNIX-LISTEN:../hop,fork TCP:127.0.0.1:$1", source)
	w.Daemon("exec socat TCP-LISTEN:$1,bind=127.0.0.1,fork,reuseaddr UNIX:../hop", hops)
	w.Sh("qubicle run -d --publish $2:$1 -- socat -b 262144 -U "+server+"; sleep 1", source, published)
	download := func(port string) func() {
		return func() {
			conn, err := net.Dial("tcp", "127.0.0.1:"+port)
			harness.Must(b, err)
			defer conn.Close()
			_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(conn, 1e9-1), make([]byte, 256<<10))
			harness.Must(b, err)
			_, err = io.ReadFull(conn, make([]byte, 1))
			harness.Must(b, err)
		}
	}
	b.Run("1GB_beside_two_socats", func(b *testing.B) { harness.Compare(b, 5, download(published), download(hops)) })
}

func BenchmarkIdleRuns(b *testing.B) {
	w := harness.NewWorld(b)
	goTrees(w, 1)
	w.Configure("[profile.default]\ncheckpoint = \"10s\"\n")
	w.Sh("for i in {1..20}; do qubicle run -d -- sh -c 'echo more >>src1/README.vendor; sleep 3600'; done; sleep 20")
	b.Run("20_detached", func(b *testing.B) {
		harness.Equal(b, len(w.Holders()), 20)
		var largest float64
		for _, pid := range w.Holders() {
			kib, err := strconv.ParseFloat(strings.TrimSpace(w.Sh("awk '/VmRSS/ {print $2}' /proc/$1/status", strconv.Itoa(pid))), 64)
			harness.Must(b, err)
			largest = max(largest, kib/1024)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(largest, "largest-holder-MiB")
	})
}

func BenchmarkUI(b *testing.B) {
	w := harness.NewWorld(b)
	w.Sh("echo a >f; git init -q; git add f; git commit -qm one")
	w.OnTerminal("for i in {1..50}; do qubicle run -d -- sh -c 'echo more >>f; exec cat'; done; sleep 45").Exits(0)
	show := func(command, text string) func() {
		return func() {
			s := w.OnTerminal("exec qubicle " + command)
			for !strings.Contains(s.Stdout.String(), text) && !s.Ended() {
				time.Sleep(200 * time.Microsecond)
			}
			b.Cleanup(func() { harness.Contains(b, s.Stdout.String(), text) })
			s.Press("q")
		}
	}
	b.Run("first_screen_beside_list", func(b *testing.B) { harness.Compare(b, 51, show("ui", "50 runs"), show("list", "COMMAND")) })
	b.Run("idle", func(b *testing.B) {
		s := w.OnTerminal("exec qubicle ui")
		s.Prints("50 runs")
		used := func() float64 {
			nanoseconds, err := strconv.ParseFloat(w.Sh(`awk '{ sum += $1 } END { printf "%f", sum }' /proc/$1/task/*/schedstat`, strconv.Itoa(s.Cmd.Process.Pid)), 64)
			harness.Must(b, err)
			return nanoseconds
		}
		const period = 35 * time.Second // which has one checkpoint of each run
		before := used()
		time.Sleep(period)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(100*(used()-before)/float64(period), "%-of-a-core")
	})
	w.Sh("qubicle stop $(qubicle list | awk 'NR > 1 { print $1 }')")
}

// BenchmarkSyncAndApply changes one file before each round, and then 100 and 1,000 files.
func BenchmarkSyncAndApply(b *testing.B) {
	const edit = `$1 sh -c "git ls-files '*_test.go' | grep -v testdata | $2 -n $3 | xargs sed -i '1a // more'"`
	for command, where := range map[string][]string{"sync": {"env", "head"}, "apply": {"qubicle shell r --", "tail"}} {
		w := harness.NewWorld(b) // so that neither finds the other's thousand edits
		goTrees(w, 1)
		w.Configure("[profile.default]\ncheckpoint = \"1h\"\n")
		w.Sh("qubicle run -d --name r -- sleep 3600; sleep 2; qubicle diff; git status")
		change := func(files int) func() { return func() { w.Sh(edit, where[0], where[1], strconv.Itoa(files)) } }
		do := w.DirectCommand("qubicle", command, "r")
		b.Run(command+"_beside_git_status", func(b *testing.B) { harness.CompareAfter(b, 15, change(1), do, w.DirectCommand("git", "status")) })
		b.Run(command+"_of_1000_beside_100", func(b *testing.B) {
			harness.Compare(b, 3, func() { change(1000)(); do() }, func() { change(100)(); do() })
		})
	}
}
