package bench

import (
	"net/http"
	"testing"

	"qubicle/test/harness"
)

// compareInstalling times a script through a registry table, beside the same with the host in allow. The registry serves ~/served.
func compareInstalling(b *testing.B, w *harness.World, table, script string) {
	internet := w.WithInternet()
	internet.ServeTLS("registry.example.com", http.FileServer(http.Dir(w.Path("home/served"))))
	in := func(name, settings string) func() {
		internet.Configure(settings)
		w.Sh("qubicle run -d --name $1 -- sleep 3600", name)
		work := w.DirectCommand("qubicle", "shell", name, "--", "sh", "-ec", script)
		work()
		return work
	}
	rule, allowed := in("rule", table+"\nupstream = [\"https://registry.example.com\"]"), in("allowed", `allow = ["registry.example.com"]`)
	b.Run("beside_an_allowed_host", func(b *testing.B) { harness.Compare(b, 9, rule, allowed) })
}

// BenchmarkNpmCi installs all that npm itself depends on.
func BenchmarkNpmCi(b *testing.B) {
	w := harness.NewWorld(b)
	w.Sh(`git init -q; python3 -c "$1" "$(dirname "$(realpath "$(command -v npm)")")/.."`, `import json, os, sys, tarfile
packages, wanted = {}, {}
for top, _, files in os.walk(sys.argv[1] + "/node_modules", followlinks=True):
    place = os.path.relpath(top, sys.argv[1])
    name = place.split("node_modules/")[-1]
    if "package.json" in files and name.count("/") == name.startswith("@"):
        p = json.load(open(top + "/package.json"))
        file = f"/{name}/-/{os.path.basename(name)}-{p['version']}.tgz"
        os.makedirs(os.path.dirname("../home/served" + file), exist_ok=True)
        with tarfile.open("../home/served" + file, "w:gz", dereference=True) as tar:
            tar.add(top, "package", filter=lambda entry: None if "node_modules" in entry.name else entry)
        packages[place] = {"version": p["version"], "resolved": "https://registry.example.com" + file, "dependencies": p.get("dependencies", {})}
        if place == "node_modules/" + name:
            wanted[name] = p["version"]
json.dump({"dependencies": wanted}, open("package.json", "w"))
json.dump({"lockfileVersion": 3, "packages": {"": {"dependencies": wanted}, **packages}}, open("package-lock.json", "w"))`)
	compareInstalling(b, w, "[profile.default.gateway.registry.npm]\nmin_age = \"48h\"",
		"rm -rf ~/.npm; npm ci --no-audit --ignore-scripts --no-update-notifier --registry https://registry.example.com; test -d node_modules/semver")
}

// BenchmarkGoModDownload downloads the modules that Go ships for its own tools.
func BenchmarkGoModDownload(b *testing.B) {
	w := harness.NewWorld(b)
	w.Sh(`git init -q; python3 -c "$1" "$(go env GOROOT)/src/cmd/vendor"
		GOPROXY=file://$HOME/served GONOSUMDB=* GOFLAGS=-modcacherw go mod download all; rm -rf ~/go`, `import os, sys, zipfile
modules = [line.split()[1:3] for line in open(sys.argv[1] + "/modules.txt") if line.startswith("# ")]
for name, version in modules:
    os.makedirs(f"../home/served/{name}/@v")
    file = f"../home/served/{name}/@v/{version}"
    print("module", name, file=open(file + ".mod", "w"))
    print('{"Version": "%s"}' % version, file=open(file + ".info", "w"))
    with zipfile.ZipFile(file + ".zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for top, _, files in os.walk(f"{sys.argv[1]}/{name}"):
            for f in files:
                archive.write(f"{top}/{f}", f"{name}@{version}/" + os.path.relpath(f"{top}/{f}", f"{sys.argv[1]}/{name}"))
print("module tools\ngo 1.21", *("require %s %s" % tuple(m) for m in modules), sep="\n", file=open("go.mod", "w"))`)
	compareInstalling(b, w, "[profile.default.gateway.registry.go]",
		"rm -rf /tmp/modules; GOMODCACHE=/tmp/modules GOPROXY=https://registry.example.com GOFLAGS=-modcacherw go mod download; test -d /tmp/modules/golang.org")
}
