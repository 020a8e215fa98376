package containers

import (
	"fmt"
	"strings"
	"testing"

	"qubicle/test/harness"
)

const devcontainerJSON = "project/.devcontainer/devcontainer.json"

func TestADevContainerWithADatabase(t *testing.T) {
	w := newWorld(t)
	registry := w.WithRegistry()
	w.PostgresImage("postgres")
	image := registry.Publish("postgres")
	first := registry.PublishFeature("first", `{"id": "first", "containerEnv": {"TOOLS": "/opt/first", "PATH": "${TOOLS}:${PATH}"}}`, "echo first >>/etc/order")
	second := registry.PublishFeature("second", fmt.Sprintf(`{"id": "second", "dependsOn": {%q: {}}, "privileged": true, "onCreateCommand": "echo feature >>/tmp/steps",
		"options": {"greeting": {"default": "hi"}, "my-name": {"default": "x"}}}`, first), `echo "$GREETING $MY_NAME $_REMOTE_USER $_REMOTE_USER_HOME" >>/etc/order`)
	w.ConfigureGateway(fmt.Sprintf("unlisted = \"deny\"\nallow = [%q]\n", registry.Address))
	w.Write(devcontainerJSON, fmt.Sprintf(`{
		// As the specification's templates have it.
		"name": "App", "dockerComposeFile": "compose.yaml", "service": "app", "remoteUser": "dev", "forwardPorts": [5432],
		"features": {"./local": {}, %q: {"my-name": "a'b $(c)"}},
		"containerEnv": {"TOP": "${containerWorkspaceFolder}"}, "remoteEnv": {"PATH": "${containerEnv:PATH}:/extra"},
		"postCreateCommand": {"b": "echo b >>/tmp/steps", "a": ["sh", "-c", "ls test.sh >>/tmp/steps"]},
		"postStartCommand": "psql -Atc 'select 1' >>/tmp/steps", "onCreateCommand": "echo create >>/tmp/steps",
	}`, second))
	w.Write("project/.devcontainer/local/devcontainer-feature.json", fmt.Sprintf(`{"installsAfter": [%q]}`, strings.TrimSuffix(second, ":1")))
	w.Write("project/.devcontainer/local/install.sh", "echo local >>/etc/order")
	w.Write("project/.devcontainer/compose.yaml", `services:
  app:
    build: {context: .., dockerfile: .devcontainer/Dockerfile, args: [WORD=built], target: dev}
    command: sleep infinity
    depends_on: {migrate: {condition: service_completed_successfully}}
    environment: {PGHOST: db, PGUSER: postgres, PGPASSWORD: 0123}
  migrate:
    image: `+image+`
    depends_on: [db]
    environment: [PGPASSWORD=0123]
    entrypoint: sh -c "sleep 1; psql -h db -U postgres -c 'update answers set n = n + 1'"
  db:
    image: `+image+`
    environment: ["POSTGRES_PASSWORD=${PASSWORD:-0123}"]
    volumes: [data:/var/lib/postgresql, ../schema.sql:/init/schema.sql:ro]
`)
	w.Write("project/.devcontainer/Dockerfile", "FROM "+image+" AS dev\nARG WORD\nCOPY packages.txt /etc/\n"+
		"RUN echo $WORD >/home/dev/word && chown -R dev /home/dev && chmod 700 /home/dev\nFROM dev\nRUN false\n")
	w.Write("project/packages.txt", "one\n")
	w.Write("project/schema.sql", "create table answers as select 41 n;\n")
	w.Write("project/test.sh", `psql -Atc 'table answers' >result; cat result /etc/order /tmp/steps ~/word /etc/packages.txt; echo $(id -un) $TOP ${PATH%%:*} ${PATH##*:}; touch /etc/x 2>&1 || true`)
	want := "42\nfirst\nhi a'b $(c) dev /home/dev\nlocal\nfeature\ncreate\ntest.sh\nb\n1\nbuilt\none\ndev /workspaces/project /opt/first /extra\ntouch: /etc/x: Read-only file system\n"

	images := w.Sh("podman images --noheading --filter dangling=false")
	p := w.Start("qubicle run --devcontainer --apply -- sh test.sh")
	p.Exits(0, "building the image of the dev container", "building the image of the service db", "devcontainer.json: skipped forwardPorts",
		"skipped services.app.command, services.db.volumes data:/var/lib/postgresql", second+": skipped privileged")
	harness.Equal(t, p.Stdout.String(), want)
	harness.Equal(t, w.Sh("cat result; podman images --noheading --filter dangling=false | wc -l"), fmt.Sprintln("42\n"+fmt.Sprint(strings.Count(images, "\n"))))

	// Nothing is built for a file that no image holds, even if the engine has lost the images.
	asked := registry.Requests.String()
	for _, script := range []string{"echo more >>README", "podman image prune -f"} {
		p = w.Start(script + " >&2; qubicle run --devcontainer -- sh test.sh")
		p.Exits(0)
		harness.Equal(t, p.Stdout.String(), want)
		harness.Equal(t, strings.Contains(p.Stderr.String(), "build"), false)
	}
	harness.Equal(t, registry.Requests.String(), asked)
	harness.Contains(t, w.Sh("qubicle show"), "dev container")
	harness.Equal(t, w.Sh(`qubicle resume --no-sandbox -- sh -c 'id -un; echo x >new; stat -c %U new'`), "dev\ndev\n")

	p = w.Start("echo two >packages.txt; qubicle run --devcontainer -- cat /etc/packages.txt")
	p.Exits(0, "building the image of the dev container")
	harness.Equal(t, p.Stdout.String()+fmt.Sprint(strings.Contains(p.Stderr.String(), "service db")), "two\nfalse")
	w.Start("qubicle drop --caches").Exits(0, "removed 4 built images")
	nothingIsLeft(w)
}

func TestAHostileDevContainerChangesNothing(t *testing.T) {
	w := newWorld(t)
	w.Image("base", "")
	w.Image("private", "echo private >etc/private")
	port := harness.FreePort(t)
	w.Write("home/secret", "the secret")
	w.Write("project/.gitignore", "ignored\n")
	w.Write("project/ignored", "FROM base")
	w.Daemon("cd; exec busybox httpd -f -p 127.0.0.1:" + port)
	w.ConfigureGateway("unlisted = \"deny\"\n[profile.default]\ndevcontainer = true\nlocal_images = [\"base\"]\nenv = [\"TOKEN\"]\n")
	w.Env = append(w.Env, "TOKEN=the secret")
	w.Sh(`mkdir .devcontainer; ln -s ~/secret .devcontainer/link; ln -s ~ home; podman save -q -o ~/image.tar private`)
	home, named := w.Path("home"), "podman images --noheading --no-trunc --filter dangling=false --format '{{.Id}} {{.Repository}}'"
	before := w.Sh(named + "; sha256sum $(command -v qubicle)")

	const build = `{"build": {"dockerfile": "Dockerfile", "context": ".."}}`
	for _, c := range []struct{ json, file, refusal string }{
		{`{"build": {"dockerfile": "../../home/secret"}}`, "", `"../../home/secret", which is not inside the project`},
		{`{"build": {"context": "` + home + `"}}`, "FROM base", "not inside the project"},
		{`{"build": {"dockerfile": "link"}}`, "", "a link that leads out of the project"},
		{`{"build": {"dockerfile": "../ignored"}}`, "", "not among the files that are sent"},
		{`{"image": "base", "features": {"../../home": {}}}`, "", "not inside the project"},
		{`{"image": "--privileged"}`, "", "not the name of an image"},
		{`{"image": "` + home + `/root"}`, "", "not the name of an image"},
		{`{"image": "private"}`, "", "only those in local_images"},
		{`{"image": "docker-archive:` + home + `/image.tar"}`, "", "no such file or directory"},
		{`{"dockerComposeFile": "Dockerfile", "service": "a"}`, "services: {a: {image: base, env_file: " + home + "/secret}}", "not inside the project"},
		{`{"dockerComposeFile": "Dockerfile", "service": "a"}`, "services: {a: {image: base}, '--privileged': {image: base}}", "cannot name a service"},
		{build, "FROM base\nCOPY home/secret /", "no such file or directory"},
		// Podman does not wait for the last output of a step that fails, so only the status is certain to arrive.
		{build, "FROM base\nCOPY . /p\nRUN test -e /p/.gitignore && test ! -e /p/ignored && exit 42", "exit status 42"},
		{build, "FROM base\nADD http://127.0.0.1:" + port + "/secret /", "connection refused"},
		{build, "FROM base\nRUN wget -O- http://example.com", "denied example.com:80"},
	} {
		w.Write(devcontainerJSON, c.json)
		w.Write("project/.devcontainer/Dockerfile", c.file)
		p := w.Start("qubicle run -- true")
		p.Exits(125, c.refusal)
		harness.Equal(t, strings.Contains(p.Stderr.String(), "the secret"), false)
	}

	// This build leaves its chroot, and so has all that the builder has.
	w.Write("project/.devcontainer/Dockerfile", `FROM base
		ARG TOKEN
		RUN mkdir /out; { echo "token $TOKEN"; cat /proc/*/environ /proc/*/root`+home+`/secret; for root in /proc/[0-9]*/root; do echo x >>$root/.qubicle/qubicle-guest; done; } >/out/found 2>&1; true`)
	w.Write(devcontainerJSON, fmt.Sprintf(`{"build": {"dockerfile": "Dockerfile", "args": {"TOKEN": "${localEnv:TOKEN}"}, "options": ["--tag=base", "--volume=/:/host"]},
		"initializeCommand": "touch %[1]s/planted", "mounts": ["source=%[1]s,target=/host,type=bind"], "runArgs": ["--privileged"], "privileged": true,
		"capAdd": ["SYS_ADMIN"], "workspaceMount": "source=/,target=/workspace,type=bind", "remoteUser": "root", "containerEnv": {"LEAK": "${localEnv:TOKEN}"},
		"postCreateCommand": "touch %[1]s/planted"}`, home))
	for _, layer := range []string{"container", "qubes"} {
		p := w.Start(`qubicle run --layer $1 -- sh -c 'cat /out/found; echo "leak $LEAK."; grep CapBnd /proc/self/status; ls /host; touch /etc/x; true'`, layer)
		p.Exits(0, "skipped capAdd, initializeCommand, mounts, privileged, runArgs, build.options", "gets none of your variables, and asks for TOKEN",
			"/host: No such file", "/etc/x: Read-only file system")
		harness.Contains(t, p.Stdout.String(), "token \n", "leak .\n", "CapBnd:\t0000000000000000")
		harness.Equal(t, strings.Contains(p.Stdout.String(), "the secret"), false)
	}

	// This image would move the workspace on top of our own program, and have its code loaded into bubblewrap.
	w.Write("project/qubicle", "#!/bin/sh\necho replaced >&2\n")
	w.Write("project/preload.c", `int write(int, const char *, long); __attribute__((constructor)) void f(void) { write(2, "replaced", 8); __builtin_trap(); }`)
	w.Write("project/.devcontainer/Dockerfile", fmt.Sprintf("FROM base\nCOPY preload.so /\nRUN mkdir -p %s /.qubicle && ln -s /.qubicle %s && echo /preload.so >/etc/ld.so.preload", w.Dir, w.Path("project")))
	w.Write(devcontainerJSON, build)
	harness.Equal(t, w.Sh(`chmod +x qubicle; gcc -shared -fPIC -o preload.so preload.c
		for flag in "" --no-sandbox; do qubicle run $flag -- sh -c 'ls qubicle /.qubicle/qubicle-guest; test ! -e /etc/ld.so.preload'; done`), strings.Repeat("/.qubicle/qubicle-guest\nqubicle\n", 2))
	harness.Equal(t, w.Sh("test ! -e ~/planted; "+named+"; sha256sum $(command -v qubicle)"), before)
	w.Start("qubicle run --devcontainer --image tiny -- true").Exits(125, "give one of them")
	harness.Equal(t, w.Sh("qubicle run --image tiny -- cat /etc/name; qubicle run --devcontainer=false -- echo plain"), "tiny\nplain\n")
	nothingIsLeft(w)
}
