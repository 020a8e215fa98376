package gateway

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"qubicle/test/harness"
)

const javaGet = `class Get { public static void main(String[] a) throws Exception { java.net.URI.create(a[0]).toURL().openStream().transferTo(System.out); } }`

var masked = "Bearer " + strings.Repeat("*", len(harness.APIKey))

func TestEveryKindOfProgramTrustsAnInterceptedHost(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		internet := w.WithInternet()
		internet.ServeForge()
		internet.Configure(harness.ForgeRules)
		w.Write("project/Get.java", javaGet)
		out := w.Sh(`qubicle run $L -- sh -ec "$1" https://api.example.com/repos/acme/app/issues/1/comments`, `curl -sS -H "Authorization: mine" $0; `+noProxy+`curl -sS $0
			python3 -c 'import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode(), end="")' $0
			node -e 'fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))' $0
			java Get.java $0 2>&1; `+harness.HelperVariable+`=get qubicle.test $0`)
		harness.Equal(t, out, strings.Repeat("GET /repos/acme/app/issues/1/comments "+masked+" \n", 6))
	})
}

func init() {
	harness.Helpers["get"] = func(args []string) error {
		response, err := http.Get(args[0])
		if err != nil {
			return err
		}
		defer response.Body.Close()
		_, err = io.Copy(os.Stdout, response.Body)
		return err
	}
}

func TestNoSpellingOfAPathGetsFurther(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	internet := w.WithInternet()
	forge := internet.ServeForge()
	internet.Configure(harness.ForgeRules)
	const issues = "/repos/acme/app/issues"
	var calls, reached string
	for _, c := range []struct{ flags, path, forwarded string }{
		{"", issues, "GET " + issues},
		{"", issues + "/a%20b/", "GET " + issues + "/a%20b/"},
		{"", "/repos/x/..//acme/./app/%69ssues/1", "GET " + issues + "/1"},
		{"-XPATCH", "/projects/acme%2fapp/1", "PATCH /projects/acme%2Fapp/1"},
		{"-dx=1 -HX-HTTP-Method-Override:DELETE", "/repos/acme/app/pulls?_method=DELETE", "POST /repos/acme/app/pulls"},
		{"", issues + "/../keys", ""}, {"", issues + "/%2e%2e/keys", ""}, {"", issues + "/..%2fkeys", ""}, {"", issues + "/a%2fb", ""},
		{"", issues + "/%252e%252e/keys", ""}, {"", issues + "/..%3b/keys", ""}, {"", issues + "/..%5ckeys", ""}, {"", issues + "/%ef%bc%8e%ef%bc%8e/keys", ""},
		{"", issues + "x", ""}, {"-XDELETE", issues + "/1", ""}, {"-XPATCH", "/projects/acme/app/1", ""},
		{"-dx=1&%5fmethod=DELETE", "/repos/acme/app/pulls", ""}, {"-F_method=DELETE", "/repos/acme/app/pulls", ""},
	} {
		status := "403"
		if c.forwarded != "" {
			status, reached = "200", reached+c.forwarded+"\n"
		}
		calls += fmt.Sprintf("%s %s %s\n", status, c.path, c.flags)
	}
	w.Write("project/calls", calls)
	harness.Equal(t, w.Sh(`qubicle exec -- sh -c 'while read -r _ path flags; do
		echo $(curl -so /dev/null -w %{http_code} --path-as-is $flags "https://api.example.com$path") $path "$flags"; done <calls'`), calls)
	harness.Equal(t, w.Sh(`printf %s "$1" | cut -d' ' -f1,2`, forge.Requests.String()), reached)
	harness.Contains(t, w.Sh("qubicle exec -- curl -s https://api.example.com/user; qubicle log"), `add "GET /user" to paths in the profile's gateway.api.forge table`, "api deny")
}

func TestAnInterceptedHostThatIsAlsoAllowed(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	internet := w.WithInternet()
	internet.ServeForge()
	internet.Configure("allow = [\"api.example.com\"]\n" + harness.ForgeRules)
	p := w.Start("qubicle run -- curl -sS https://api.example.com/user")
	p.Exits(0, "warning: api.example.com:443 is intercepted and also in allow")
	harness.Equal(t, p.Stdout.String(), "no login\n")
}

// withRepository puts the project on the forge, and gives it an SSH remote.
func withRepository(w *harness.World, rules string) *harness.Forge {
	internet := w.WithInternet()
	forge := internet.ServeForge()
	internet.Configure(rules)
	w.Sh(`git init -q; for i in $(seq 60); do git commit -q --allow-empty -m $i; done; git branch agent/old
		for name in app other; do git clone -q --bare . ~/forge/acme/$name.git; done
		git remote add origin git@git.example.com:Acme/app; git remote add private https://me:password@git.example.com/acme/other.git
		cd ~/forge/acme/app.git; git config receive.advertisePushOptions true; git config receive.certNonceSeed seed`)
	return forge
}

const forgeRefs = `git -C ~/forge/acme/app.git for-each-ref --format='%(refname:short) %(subject)' | xargs`

func TestAGitRule(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		forge := withRepository(w, harness.ForgeRules)
		p := w.Start(`qubicle run $L -- sh -ec "$1"`, `git remote -v; head -c 3000000 /dev/urandom >/tmp/large
			for v in 0 2; do git -c protocol.version=$v clone -q https://git.example.com/acme/app /tmp/$v; done
			git ls-remote -q git@git.example.com:acme/app.git >/dev/null
			git fetch -q origin; git commit -q --allow-empty -m work; git push -q origin HEAD:agent/a HEAD:refs/heads/agent/b/c
			cd /tmp/0; cp ../large .; git add large; git commit -qm large; git push -q origin HEAD:refs/heads/agent/large
			git init -q ../many; cd ../many; for i in $(seq 100); do git commit -q --allow-empty -m other$i; done
			git -c protocol.version=0 fetch -q https://git.example.com/acme/app main
			cd ../0; git tag v1
			fails 1 'HEAD -> main \(qubicle: no rule allows a push to main; to allow it, add "main" to push' git push origin HEAD:main
			fails 1 'agent/d \(qubicle: another ref of this push was refused' git push origin HEAD:refs/heads/agent/d HEAD:refs/heads/agents
			fails 1 'no rule can allow deleting the branch agent/old' git push origin :agent/old
			fails 1 'refs/tags/v1, which is not a branch' git push origin v1
			fails 1 'refs/notes/agent/x, which is not a branch' git push origin HEAD:refs/notes/agent/x
			fails 1 'no rule can allow push options' git push -o merge origin HEAD:refs/heads/agent/e
			fails 128 'with repo = "https://git.example.com/acme/other.git"' git ls-remote https://git.example.com/acme/other.git
			curl -s https://git.example.com/acme/app.git/HEAD | grep -q 'not a fetch or a push'
			git lfs install >/dev/null; git lfs track '*.bin' >/dev/null; echo x >a.bin; git add .; git commit -qm lfs
			fails 1 'git rules do not cover Git LFS' git push origin HEAD:refs/heads/agent/lfs >/dev/null`)
		p.Exits(0, "refused no rule allows a push to main")
		harness.Equal(t, p.Stdout.String(), "origin\thttps://git.example.com/acme/app.git (fetch)\norigin\thttps://git.example.com/acme/app.git (push)\n")
		harness.Equal(t, w.Sh(forgeRefs), "agent/a work agent/b/c work agent/large large agent/old 60 main 60\n")
		harness.Contains(t, forge.Requests.String(), "git-upload-pack version=2", "git-upload-pack  gzip", "git-receive-pack   [chunked]")
	})
}

func TestSignedPushesAndAFetchOnlyRule(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withRepository(w, harness.ForgeRules+"[[profile.default.gateway.git]]\nrepo = \"https://git.example.com/acme/other.git\"\nkey_file = \"~/key\"\n")
	w.Sh(`qubicle run -- sh -ec "$1"`, `ssh-keygen -q -t ed25519 -N '' -f ~/own; git config gpg.format ssh; git config user.signingKey ~/own
		git commit -q --allow-empty -m signed; git push -q --signed origin HEAD:refs/heads/agent/signed
		fails 1 'no rule allows a push to main' git push --signed origin HEAD:main
		git fetch -q private; fails 128 'is fetch-only' git push private HEAD:refs/heads/agent/x`)
	harness.Equal(t, w.Sh(forgeRefs), "agent/old 60 agent/signed signed main 60\n")
	harness.Contains(t, w.Sh("qubicle log"), `refs=["refs/heads/agent/signed"]`, "api deny")
	w.Write("home/key", "wrong")
	w.Start("qubicle run -- git fetch origin").Exits(128, "the server wants a login", "check key_file")
}

func TestAPushErasesNobodysCommits(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		rules := strings.Replace(harness.ForgeRules, "app.git", "app", 1)
		withRepository(w, rules)
		const refusal = ` 'has commits that this profile has not pushed' git push -f origin `
		w.Sh(`qubicle run $L -- sh -ec "$1"`, `git commit -q --allow-empty -m mine; git push -q origin HEAD:refs/heads/agent/a HEAD:refs/heads/agent/b
			fails 1`+refusal+`HEAD:agent/old
			line="$(printf %040d 0) $(git rev-parse HEAD~) refs/heads/agent/old"
			{ printf '%04x%s\0report-status0000' $((${#line} + 18)) "$line"; git pack-objects -q --stdout </dev/null; } |
				curl -s --data-binary @- https://git.example.com/acme/app/git-receive-pack | grep -aq 'ng refs/heads/agent/old'
			fails 1`+refusal+`HEAD:agent/old`)
		w.Sh(`cd ~/forge/acme/app.git; git branch -f agent/b $(git commit-tree -p agent/b -m person agent/b^{tree})`)
		w.Sh(`qubicle run $L -- sh -ec "$1"`, `git commit -q --allow-empty -m again; git push -qf origin HEAD:agent/a; fails 1`+refusal+`HEAD:agent/b`)
		harness.Equal(t, w.Sh(forgeRefs), "agent/a again agent/b person agent/old 60 main 60\n")
		w.Sh(`sed -i 's/^push = .*/&\noverwrite = true/' $CONFIG; qubicle run $L -- git push -qf origin HEAD:agent/b`)
		harness.Contains(t, w.Sh(forgeRefs), "agent/b 60")
	})
}

func TestTheJVMTrustsAnInterceptedHostUnderExec(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	internet := w.WithInternet()
	internet.ServeForge()
	internet.Configure(harness.ForgeRules)
	w.Write("project/Get.java", javaGet)
	harness.Equal(t, w.Sh(`qubicle exec -- sh -c 'java Get.java $0 2>&1' https://api.example.com/repos/acme/app/issues/1/comments`), "GET /repos/acme/app/issues/1/comments "+masked+" \n")
}
