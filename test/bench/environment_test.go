package bench

import (
	"os/exec"
	"testing"

	"qubicle/test/harness"
)

// BenchmarkBorrowing borrows 50,000 files, which are parts of Go's source.
func BenchmarkBorrowing(b *testing.B) {
	w := harness.NewWorld(b)
	w.Sh(`git init -q; echo node_modules >.gitignore; mkdir node_modules; cd node_modules
		for i in $(seq 9); do (cd "$(go env GOROOT)/src"; find . -type f -size -33k | sort | sed "s/^./$i/"); done | head -n 50000 >../../names
		for i in $(cut -d/ -f1 ../../names | uniq); do
			mkdir $i; sed -n "s,^$i/,,p" ../../names | tar -C "$(go env GOROOT)/src" -cT - | tar -xC $i
		done; chmod -R u+w .; test "$(find . -type f | wc -l)" = 50000; cp -a . ../../same; sync; sleep 2`)
	link := func() { w.Sh("cp -al ../same ../links; rm -rf ../links") } // a new link would count as a change to a borrowed file
	run := w.DirectCommand("qubicle", "run", "--", "true")
	b.Run("first_run_beside_cp-al+rm", func(b *testing.B) { harness.CompareAfter(b, 3, func() { w.Sh("qubicle drop --caches") }, run, link) })
	b.Run("first_run_beside_cp-a", func(b *testing.B) {
		harness.CompareAfter(b, 3, func() { w.Sh("qubicle drop --caches; rm -rf ../copy") }, run, func() { w.Sh("cp -a ../same ../copy") })
		w.Sh("rm -rf ../copy; qubicle run -- true")
	})
	b.Run("repeat_run_beside_cp-al+rm", func(b *testing.B) { harness.Compare(b, 7, run, link) })
	b.Run("qubes_beside_tar_into_tar", func(b *testing.B) {
		harness.Compare(b, 5, w.DirectCommand("qubicle", "run", "--layer", "qubes", "--", "true"), func() {
			w.Sh("mkdir ../copy; tar -c node_modules | tar -xC ../copy; rm -rf ../copy")
		})
	})
}

// compareWarm times a command in a run, beside the same command outside, with and without a run that does nothing.
func compareWarm(b *testing.B, w *harness.World, command string) {
	w.Sh(command + "; sleep 2; qubicle run -- true; sync")
	b.Run("beside_outside", func(b *testing.B) {
		harness.Compare(b, 5, func() { w.Sh("qubicle run -- " + command) }, func() { w.Sh(command) })
	})
	b.Run("beside_outside+empty_run", func(b *testing.B) {
		harness.Compare(b, 21, func() { w.Sh("qubicle run -- " + command) }, func() { w.Sh(command + "; qubicle run -- true") })
	})
}

// BenchmarkWarmGoBuild builds the libraries that Go ships for its own tools.
func BenchmarkWarmGoBuild(b *testing.B) {
	w := harness.NewWorld(b)
	w.Configure("[profile.default]\nborrow = [\"~/.cache/go-build\"]\n")
	w.Sh(`cd "$(go env GOROOT)/src"; cp -r cmd/vendor cmd/go.mod cmd/go.sum ~/../project; cd ~/../project; chmod -R u+w .
		sed -i 's/^module .*/module tools/' go.mod; git init -q; git add .; git commit -qm all`)
	const build = "go build golang.org/x/tools/go/analysis/unitchecker golang.org/x/tools/go/analysis/passes/... github.com/google/pprof/driver"
	compareWarm(b, w, build)
	b.Run("after_an_edit", func(b *testing.B) {
		const file = "vendor/golang.org/x/tools/go/analysis/analysis.go"
		compareWarm(b, w, `sh -ec 'echo "const Edit = 1$(date +%N)" >>`+file+"; "+build+"; git checkout -q "+file+"'")
	})
}

// BenchmarkWarmNPMTest runs tests that load parts of npm itself, which is in node_modules with all its dependencies.
func BenchmarkWarmNPMTest(b *testing.B) {
	w := harness.NewWorld(b)
	npm, err := exec.LookPath("npm")
	harness.Must(b, err)
	w.Sh(`cp -rL "$(dirname "$(realpath "$1")")/.." npm; mkdir node_modules; mv npm node_modules; chmod -R u+w .; echo node_modules >.gitignore
		echo '{"scripts": {"test": "node --test"}}' >package.json
		for name in install publish audit query; do echo "require('npm/lib/commands/$name.js')" >$name.test.js; done
		sed -i "s,'npm/,'./node_modules/npm/," *.test.js; git init -q; git add .; git commit -qm all`, npm)
	w.Write("home/.npmrc", "update-notifier=false\n") // outside, npm would ask its registry
	compareWarm(b, w, "npm test")
}
