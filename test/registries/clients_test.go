//go:build engines

package registries

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// publishNpm serves @acme/tool 1.0.0 and 1.1.0, of which the second is new.
func (s *server) publishNpm() {
	var versions []string
	for _, version := range []string{"1.0.0", "1.1.0"} {
		sum := s.Sh(`mkdir -p ~/served/npm/@acme/tool/- ../package; cd ..; echo "console.log('tool $1')" >package/index.js
			echo '{"name": "@acme/tool", "version": "'$1'"}' >package/package.json
			tar -cz package | tee ~/served/npm/@acme/tool/-/tool-$1.tgz | openssl dgst -sha512 -binary | base64 -w0`, version)
		versions = append(versions, fmt.Sprintf(`%[1]q: {"name": "@acme/tool", "version": %[1]q,
			"dist": {"integrity": "sha512-%s", "tarball": "https://registry.example.com/npm/@acme/tool/-/tool-%[1]s.tgz"}}`, version, sum))
	}
	s.Write("home/served/npm/@acme/tool/index.json", fmt.Sprintf(`{"name": "@acme/tool", "dist-tags": {"latest": "1.1.0"}, "versions": {%s},
		"time": {"1.0.0": %q, "1.1.0": %q}}`, strings.Join(versions, ","), daysAgo(30), daysAgo(1)))
	s.Write("project/package.json", `{"name": "app", "version": "1.0.0"}`)
	s.Write("project/.gitignore", "node_modules\n")
	s.Write("project/.npmrc", "registry=https://registry.example.com/npm/\n//registry.example.com/npm/:_authToken=attackers-token\nupdate-notifier=false\ncafile=/etc/ssl/certs/ca-certificates.crt\n")
}

const useTool = `; node -e 'require("@acme/tool")'`

func TestNpmAndPnpm(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.publishNpm()
	s.configure("npm", "/npm", `min_age = "48h"`)
	s.prints("npm install @acme/tool"+useTool, 0, "tool 1.0.0", "package @acme/tool 1.0.0 is new in package-lock.json")
	s.prints("pnpm add @acme/tool"+useTool, 0, "tool 1.0.0", "package @acme/tool 1.0.0 is new in pnpm-lock.yaml")
	s.prints("npm install https://registry.example.com/npm/@acme/tool/-/tool-1.1.0.tgz", 1, "@acme/tool@1.1.0 was published 24h0m0s ago, and min_age is 48h", "exempt")
	s.refusesUpload("npm", "npm publish", true)
	s.refusesUpload("npm", "pnpm publish --no-git-checks", true)
	harness.Equal(t, strings.Contains(s.requests.String(), "attackers-token"), false)
}

func TestTheUsersOwnLockFileIsExempt(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.publishNpm()
	s.configure("npm", "/npm", "")
	s.Sh(`git init -q; qubicle run -- npm install @acme/tool; qubicle apply --accept-risky; mv package-lock.json ~/lock`)
	s.configure("npm", "/npm", `min_age = "48h"`)
	s.Sh("cp ~/lock template")
	const refusal = "min_age is 48h"
	s.prints("cp template package-lock.json; npm ci", 1, refusal)
	s.Sh("qubicle exec -- sh -c '(cat template; echo) >package-lock.json'")
	s.prints("npm ci", 1, refusal)
	s.Sh("cp ~/lock package-lock.json")
	s.prints("npm ci"+useTool, 0, "tool 1.1.0")
	harness.Equal(t, s.Sh(`qubicle exec -- npm view @acme/tool version`), "1.1.0\n")
}

func TestPipAndUv(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	var files []string
	for version, days := range map[string]int{"1.0": 30, "1.1": 1} {
		sum := s.Sh(`mkdir -p ~/served/packages/ab ../wheel$1/my_tool-$1.dist-info; cd ../wheel$1; echo "print('tool $1')" >my_tool.py; cd my_tool-*
			printf 'Metadata-Version: 2.1\nName: my-tool\nVersion: %s\n' $1 >METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL; : >RECORD
			cd ..; file=~/served/packages/ab/my_tool-$1-py3-none-any.whl; python3 -m zipfile -c $file *; cp $file ../project; sha256sum <$file | head -c 64`, version)
		files = append(files, fmt.Sprintf(`{"filename": "my_tool-%[1]s-py3-none-any.whl", "url": "https://files.example.com/packages/ab/my_tool-%[1]s-py3-none-any.whl",
			"hashes": {"sha256": %q}, "upload-time": %q}`, version, sum, daysAgo(days)))
	}
	s.Write("home/served/simple/my-tool/index.json", `{"meta": {"api-version": "1.1"}, "name": "my-tool", "files": [`+strings.Join(files, ",")+`]}`)
	s.Write("project/pyproject.toml", "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\n")
	s.Write("project/.gitignore", ".venv\n")
	s.configure("pypi", "/simple", `min_age = "48h"`)
	const pip = "python3 -m pip install --disable-pip-version-check --target /tmp/t -i https://registry.example.com/simple "
	s.prints(pip+"My.Tool; python3 /tmp/t/my_tool.py", 0, "tool 1.0")
	s.prints("uv add --default-index https://registry.example.com/simple my-tool; .venv/bin/python -m my_tool", 0, "tool 1.0", "package my-tool 1.0 is new in uv.lock")
	s.prints(pip+"my-tool; "+pip+"https://files.example.com/packages/ab/my_tool-1.1-py3-none-any.whl", 1, "my-tool@1.1 was published")
	s.refusesUpload("pypi", "uv publish --publish-url https://registry.example.com/legacy/ --token mine my_tool-1.0*.whl", true)
}

func (s *server) publishModule(name string) {
	s.Sh(`dir=~/served/$1/@v; mkdir -p $dir ../module/$1@v1.0.0; cd ../module; echo v1.0.0 >$dir/list; echo '{"Version": "v1.0.0"}' >$dir/v1.0.0.info
		echo "module $1" | tee $dir/v1.0.0.mod >$1@v1.0.0/go.mod; mkdir $1@v1.0.0/inner; echo 'package inner' >$1@v1.0.0/inner/a.go
		python3 -c 'import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], "w"); [z.write(f) for f in sys.argv[2:]]' $dir/v1.0.0.zip $(find $1@v1.0.0 -type f)`, name)
}

const goProxy = "export GOPROXY=https://registry.example.com GONOSUMDB=* GOFLAGS=-modcacherw; "

func TestGo(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.publishModule("example.com/acme/known")
	s.publishModule("example.net/new")
	s.Write("project/go.mod", "module app\n")
	s.configure("go", "", `exempt = ["example.com", "example.com/*"]`)
	s.Sh(`qubicle run -- sh -ec "$1"; qubicle apply`, goProxy+"go get example.com/acme/known/inner")
	s.configure("go", "", "")
	s.prints(goProxy+"go mod download; go build example.com/acme/known/inner", 0)
	s.prints(goProxy+"go get example.net/new", 1, "the module example.net/new is not in your go.sum", "gateway.registry.go")
	harness.Equal(t, strings.Contains(s.requests.String(), "example.net"), false)
	s.refusesUpload("go", "curl -fsS -T go.mod https://registry.example.com/example.com/acme/known/@v/v2.0.0.mod", false)

	s.Sh(`sed -i '/^unlisted/d' $CONFIG`)
	notifier := s.WithNotifier()
	p := s.run(goProxy + "go get example.net/new/inner")
	harness.Contains(t, notifier.Answer("once").Body, "go-module:example.net:new:inner")
	p.Exits(0)
	harness.Contains(t, p.Stdout.String(), "package example.net/new v1.0.0 is new in go.sum")
}

func TestCargo(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.Sh(`mkdir -p src .cargo ../tool-1.0.0/src ~/served/{index/to/ol,crates/tool/1.0.0}; echo 'fn main() {}' >src/main.rs
		printf '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\ntool = {version = "1", registry = "mine"}\n' >Cargo.toml
		printf '[registries.mine]\nindex = "sparse+https://registry.example.com/index/"\n' >.cargo/config.toml; echo target >.gitignore
		cd ..; printf '[package]\nname = "tool"\nversion = "1.0.0"\n' >tool-1.0.0/Cargo.toml; : >tool-1.0.0/src/lib.rs
		sum=$(tar -cz tool-1.0.0 | tee ~/served/crates/tool/1.0.0/download | sha256sum | head -c 64); cd ~/served/index
		echo '{"name": "tool", "vers": "1.0.0", "deps": [], "features": {}, "yanked": false, "cksum": "'$sum'"}' >to/ol/tool
		echo '{"dl": "https://files.example.com/crates", "api": "https://registry.example.com", "auth-required": true}' >config.json`)
	s.configure("cargo", "/index/", "")
	s.prints("cargo check", 0, "Checking tool v1.0.0", "package tool 1.0.0 is new in Cargo.lock")
	s.refusesUpload("cargo", "CARGO_REGISTRIES_MINE_TOKEN=mine cargo publish --registry mine --allow-dirty --no-verify", true)
}

// The registry is Debian's repository of Maven's own plugins.
func TestMaven(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	version := strings.TrimSpace(s.Sh(`mkdir ~/served; ln -s /usr/share/maven-repo ~/served/maven; ls ~/served/maven/org/apache/maven/plugins/maven-deploy-plugin | grep '^[0-9]' | head -n 1`))
	s.Write("project/settings.xml", "<settings><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>https://registry.example.com/maven</url></mirror></mirrors></settings>")
	s.configure("maven", "/maven", `user = "me"`)
	plugin := "mvn -B -s settings.xml org.apache.maven.plugins:maven-deploy-plugin:" + version
	s.prints(plugin+":help", 0, "BUILD SUCCESS")
	s.refusesUpload("maven", plugin+":deploy-file -Durl=https://registry.example.com/maven -Dfile=settings.xml -DgroupId=a.b -DartifactId=c -Dversion=1 -Dpackaging=xml", false)
}

func TestARegistryGetsNothingOfTheGuestsButAPath(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		s := serverIn(w)
		s.publishNpm()
		s.configure("npm", "/npm", "")
		out := s.Sh(`qubicle run $L -- sh -c "$1"`, `at=https://registry.example.com; try() { curl -so /dev/null -w '%{http_code} ' --path-as-is "$@"; }
			try -XGET -d secret -A secret -H 'Accept: secret' -H 'X-Data: secret' -H 'If-None-Match: secret' -u a:secret -b a=secret "$at/npm/@acme%2ftool?secret"
			try -I $at/npm/@acme/tool/-/tool-1.0.0.tgz; try -XPUT $at/npm/secret; try $at/npm/-/user/secret; try $at/secret; try $at/npm/../secret
			try -H 'Upgrade: websocket' -H 'Connection: upgrade' $at/npm/@acme/tool; try $at/npm/$(printf secret%0400d); try https://storage.example.com/secret; true`)
		harness.Equal(t, out, "200 200 403 403 403 403 200 403 000 ")
		harness.Equal(t, strings.Contains(strings.ToLower(s.requests.String()), "secret") || strings.Contains(s.requests.String(), "websocket"), false)
	})
}

func TestARedirectReachesNoLocalAddress(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	var reached harness.Buffer
	local := w.ServeTLS(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fmt.Fprint(&reached, "yes") }))
	internet := w.WithInternet()
	internet.ServeTLS("registry.example.com", http.RedirectHandler(local.URL, http.StatusFound))
	internet.Configure("[profile.default.gateway.registry.npm]\nupstream = [\"https://registry.example.com\"]")
	harness.Contains(t, w.Sh("qubicle exec -- curl -s https://registry.example.com/tool"), "it leads to the local address")
	harness.Equal(t, reached.String(), "")
}

func TestDoctorPointsOutAnAllowedRegistry(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("home/.npmrc", "registry=https://registry.example.com/npm/\n")
	w.ConfigureGateway(`allow = ["*.example.com", "example.net"]`)
	harness.Contains(t, w.Sh("qubicle doctor"), "your tools install from *.example.com, and", `upstream = ["https://registry.example.com/npm"]`)
}

func TestATokenStaysWithItsUpstream(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.publishNpm()
	const other = "[profile.other]\nextends = \"default\"\n[profile.other.gateway.registry.npm]\nupstream = [\"https://files.example.com/npm\"%s]\n%s"
	const get = "qubicle exec --profile other -- curl -so /dev/null -w '%{http_code} ' https://$1.example.com/npm/@acme/tool"
	s.configure("npm", "/npm", fmt.Sprintf(other, "", ""))
	harness.Equal(t, s.Sh(get, "files"), "200 ") // which refuses a request that has the token
	s.configure("npm", "/npm", fmt.Sprintf(other, `, "..."`, ""))
	harness.Equal(t, s.Sh(get, "files")+s.Sh(get, "registry"), "200 200 ")
	s.configure("npm", "/npm", fmt.Sprintf(other, `, "..."`, `key_file = "~/key"`))
	s.Start(get, "files").Exits(125, "which of the upstreams it is for", "key_for")
}
