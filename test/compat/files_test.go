package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"qubicle/internal/config"
	"qubicle/test/harness"
)

// oldHome is a world whose home is the one that an earlier release left. See testdata/README.md.
type oldHome struct {
	*harness.World
	release string
	runs    []oldRun
}

type oldRun struct{ name, id, project string }

func testdata(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	harness.Must(t, err)
	return string(data)
}

// forEachRelease runs test in the home of each release.
func forEachRelease(t *testing.T, test func(*testing.T, oldHome)) {
	t.Parallel()
	for _, release := range []string{"0.1.0", "0.2.0"} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			test(t, newOldHome(t, release))
		})
	}
}

func (w oldHome) printed(t *testing.T, name string) string {
	return testdata(t, w.release+"/printed/"+name)
}

// newOldHome also sets a variable for each run, such as $applied, to its ID.
func newOldHome(t *testing.T, release string) oldHome {
	w := oldHome{World: harness.NewWorld(t), release: release}
	w.Sh("tar -xpzf $SOURCE/test/compat/testdata/$1/home.tar.gz -C ~", release)
	w.Configure(testdata(t, "config.toml"))
	for line := range strings.Lines(testdata(t, release+"/runs.txt")) {
		words := strings.Fields(line)
		w.runs = append(w.runs, oldRun{words[0], words[1], filepath.Base(words[2])})
		w.Env = append(w.Env, words[0]+"="+words[1])
	}
	harness.Equal(t, len(w.runs) >= 5, true)
	return w
}

// in runs a script that must succeed in a project. The store names projects by their
// paths, so the script sees the home at /home/user.
func (w oldHome) in(project, script string) *harness.Process {
	w.T.Helper()
	p := w.Start(`exec bwrap --dev-bind / / --tmpfs /home --bind "$1" "$1" --bind "$2" "$2" --bind ~ /home/user \
		--setenv HOME /home/user --chdir "/home/user/$3" bash -ec "$4"`, harness.Stage, w.Dir, project, script)
	p.Exits(0)
	return p
}

func (w oldHome) output(project, script string) string {
	w.T.Helper()
	return w.in(project, script).Stdout.String()
}

// checkJSON checks that got has everything that released has. Its objects may have more keys.
func checkJSON(t *testing.T, name, got, released string) {
	t.Helper()
	var gotValue, releasedValue any
	harness.Must(t, json.Unmarshal([]byte(got), &gotValue))
	harness.Must(t, json.Unmarshal([]byte(released), &releasedValue))
	for _, difference := range differences(name, gotValue, releasedValue) {
		t.Error(difference)
	}
}

func differences(path string, got, released any) (found []string) {
	mismatch := []string{fmt.Sprintf("%s is %v, and the release printed %v", path, got, released)}
	switch released := released.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for key, value := range released {
			if _, present := object[key]; !present {
				return []string{fmt.Sprintf("%s lacks the key %s", path, key)}
			}
			found = append(found, differences(path+"."+key, object[key], value)...)
		}
	case []any:
		list, isList := got.([]any)
		if !isList || len(list) != len(released) {
			return mismatch
		}
		for i, value := range released {
			found = append(found, differences(fmt.Sprintf("%s[%d]", path, i), list[i], value)...)
		}
	default:
		if got != released {
			return mismatch
		}
	}
	return found
}

func TestAnOldStoreOpensWhole(t *testing.T) {
	forEachRelease(t, func(t *testing.T, w oldHome) {
		for _, run := range w.runs {
			for file, command := range map[string]string{run.project + ".list.json": "list --json", run.name + ".show.json": "show --json " + run.id} {
				checkJSON(t, file, w.output(run.project, "qubicle "+command), w.printed(t, file))
			}
			harness.Equal(t, w.output(run.project, "qubicle diff "+run.id), w.printed(t, run.name+".diff"))
		}
	})
}

func TestAnOldLogOpensWholeAndGrows(t *testing.T) {
	forEachRelease(t, func(t *testing.T, w oldHome) {
		asList := func(lines string) string { return "[" + strings.ReplaceAll(strings.TrimSpace(lines), "\n", ",") + "]" }
		p := w.in("project", "qubicle log --json")
		harness.Equal(t, p.Stderr.String(), "")
		checkJSON(t, "log", asList(p.Stdout.String()), asList(w.printed(t, "log.jsonl")))
		harness.Contains(t, w.output("project", "qubicle log $applied"), "connect deny", "host=example.com:80")

		added, kept := strings.CutPrefix(w.output("project", "qubicle run -- true newer; qubicle log --json"), p.Stdout.String())
		harness.Equal(t, kept, true)
		harness.Contains(t, added, `["true","newer"]`)
	})
}

func TestAnOldApplyCanBeUndone(t *testing.T) {
	forEachRelease(t, func(t *testing.T, w oldHome) {
		applied := w.Fingerprint("home/project", false)
		harness.Equal(t, w.output("project", "qubicle undo $applied; git status --porcelain; cat numbers old"), "1\n2\n3\nold\n")
		w.in("project", "qubicle apply $applied")
		harness.Equal(t, w.Fingerprint("home/project", false), applied)
	})
}

func TestOldRunsCanBeApplied(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ script, want string }{
		"files":      {"qubicle apply $commits; cat one loose", "one\nloose\n"},
		"checkpoint": {"qubicle apply $lost; cat saved", "saved\n"},
		"branch": {
			"qubicle apply $continued --branch b; git fsck --no-dangling; git show b:loose b:two; git log --format=%s b~; git cat-file -t v1; git log -1 --format=%s v1",
			"loose\ntwo\nTwo\nOne\nFirst\ntag\nOne\n",
		},
		"after a drop": {"qubicle drop $commits $applied $lost; qubicle apply $continued; cat one two numbers", "one\ntwo\n1\n2\n3\n4\n"},
	} {
		t.Run(name, func(t *testing.T) {
			forEachRelease(t, func(t *testing.T, w oldHome) { harness.Equal(t, w.output("project", c.script), c.want) })
		})
	}
}

func TestOldRunsCanBeContinued(t *testing.T) {
	forEachRelease(t, func(t *testing.T, w oldHome) {
		harness.Equal(t, w.output("project", "qubicle run --continue $lost -- cat saved"), "saved\n")
		harness.Equal(t, w.output("project", `qubicle run --continue $continued -- sh -c 'git log --format=%s; git tag; echo three >three'
		qubicle apply; cat one two three loose`), "Two\nOne\nFirst\nv1\none\ntwo\nthree\nloose\n")
	})
}

func TestAnOldInterruptedApplyIsRolledBack(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"qubicle list", "qubicle exec -- true"} {
		t.Run(command, func(t *testing.T) {
			forEachRelease(t, func(t *testing.T, w oldHome) {
				harness.Equal(t, w.output("interrupted", "cat a z"), "after\nbefore\n")
				harness.Contains(t, w.in("interrupted", command).Stderr.String(), "rolled back")
				harness.Equal(t, w.output("interrupted", "ls -A; cat a z"), "a\nz\nbefore\nbefore\n")
				harness.Equal(t, w.output("interrupted", "qubicle apply $interrupted; cat a z"), "after\nafter\n")
			})
		})
	}
}

// The run was applied in two parts, with a sync between them.
func TestAnOldSyncedRunKeepsItsHistory(t *testing.T) {
	t.Parallel()
	w := newOldHome(t, "0.2.0")
	w.Configure("[profile.keeps]\n")
	harness.Equal(t, w.output("live", "qubicle output task; qubicle undo task; ls; qubicle apply task; cat a b c mine"), "printed\na\nmine\na\nb\nc\nsecond\n")
	harness.Equal(t, w.output("live", "qubicle resume task@1 -- cat mine a; qubicle resume $synced -- sh -c 'cat ~/notes'"), "first\na\nremembered\n")
}

// A run that continues an applied one of format 1 must not offer that work again.
func TestAnOldAppliedRunIsTheBaseOfItsSuccessor(t *testing.T) {
	forEachRelease(t, func(t *testing.T, w oldHome) {
		harness.Equal(t, w.output("project", "qubicle run --continue $applied@1 -- touch more; qubicle diff | grep ^diff"), "diff --git a/more b/more\n")
	})
}

func TestALiveRunOfAnOlderReleaseIsLeftAlone(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\ncheckpoint = \"1h\"\n")
	w.Sh("qubicle run -d --name old -- sleep 600; qubicle shell -- touch work; qubicle diff")
	cure := fmt.Sprintf("kill %d stops it", w.Holder())
	const makeOld = `sed -i 's/"format": 4/"format": 2/' $RUNS/*/run.json`
	const look = "cat $RUNS/*/run.json; find $RUNS | sort; ls -A"
	before := w.Sh(makeOld + "; " + look)
	for _, command := range []string{"stop old", "sync", "apply", "apply --dry-run", "apply --branch b", "drop old", "forward old 3000"} {
		w.Start("qubicle "+command).Exits(1, "an older qubicle started run old", cure)
	}
	harness.Equal(t, w.Sh(look), before)
	harness.Equal(t, w.Sh(strings.TrimSuffix(cure, " stops it")+"; fails 143 '1 file changed' qubicle wait old; qubicle apply; ls"), "work\n")

	w.Sh("qubicle drop old; qubicle exec --session s -- true; " + makeOld)
	w.Start("qubicle exec --session s -- true").Exits(125, "an older qubicle started run s", "kill ")
	w.Sh(`sed -i 's/"format": 2/"format": 4/' $RUNS/*/run.json; qubicle stop s`)
}

func TestAnOldConfigFileOpensWhole(t *testing.T) {
	t.Parallel()
	file, err := config.Parse("config.toml", []byte(testdata(t, "config.toml")))
	harness.Must(t, err)
	p, err := file.Profile("full")
	harness.Must(t, err)
	g, v := p.Gateway, p.Vault
	api, rule := g.API["local"], v.Rules[0]
	for want, values := range map[string][]any{
		"qubes agent-dvm-full tiny [.env.test] [/opt/tools] [CI] [~/.vimrc] [npm ci]": {p.Layer, p.DispVM, p.Image, p.Include, p.ReadOnly, p.Env, p.Copy, p.Setup},
		"1h30m0s 3m0s 10s":                                                             {time.Duration(p.Timeout), time.Duration(p.ConnectTimeout), time.Duration(p.Checkpoint)},
		"1073741824 1000 2147483648 500 true":                                          {int64(p.MaxSize), p.MaxFiles, int64(p.Memory), p.Pids, p.Nested},
		"[[git fetch]] [[git push]]":                                                   {p.Exec.Allow, p.Exec.Deny},
		"tcg 4 /boot/vmlinuz /home/user/disk.qcow2":                                    {p.VM.Accel, p.VM.CPUs, p.VM.Kernel, p.VM.Disk},
		"[example.com *.example.org] ask 5m0s 4h0m0s 8":                                {g.Allow, g.Unlisted, time.Duration(g.Idle), time.Duration(g.MaxCall), g.MaxCalls},
		"/home/user/key https://api.example.com [/v1/*] X-Api-Key LOCAL_URL LOCAL_KEY": {api.KeyFile, api.Upstream, api.Paths, api.Header, api.URLEnv, api.KeyEnv},
		"/home/user/agent.sock /home/user/known_hosts 1h0m0s 4 true":                   {v.Agent, v.KnownHosts, time.Duration(v.MaxCall), v.MaxCalls, v.AllowNetwork},
		"SHA256:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU [login] [example.com] ask": {rule.Key, rule.Use, rule.Host, rule.Action},
	} {
		harness.Equal(t, fmt.Sprintln(values...), want+"\n")
	}
}

// The vault has a parser of its own.
func TestTheVaultReadsAnOldConfigFile(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithKeys()
	w.Configure(testdata(t, "config.toml") + w.VaultRule("key", "use = [\"commit\"]\naction = \"allow\""))
	w.Sh("qubicle run --layer qubes -- git commit -qS --allow-empty -m Signed; qubicle apply --branch b; git verify-commit b")
}
