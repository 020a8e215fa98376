package containers

import (
	"syscall"
	"testing"

	"qubicle/test/harness"
)

func TestADevContainerFollowsItsSpecification(t *testing.T) {
	w := newWorld(t)
	w.Image("base", `echo 'export PROBED=yes REMOTE=shell GIVEN=shell PATH=/nowhere:/bin' >home/dev/.profile`)
	w.ConfigureGateway("unlisted = \"deny\"\n[profile.default]\nlocal_images = [\"base\"]\n")
	w.Write("project/.devcontainer/plain/devcontainer.json", `{"image": "base", "remoteUser": "dev", "userEnvProbe": "none"}`)
	w.Write("project/.devcontainer/api/devcontainer.json", `{"dockerComposeFile": "compose.yaml", "service": "app", "workspaceFolder": "/src/api",
		"remoteUser": "dev", "remoteEnv": {"REMOTE": "json"}, "postCreateCommand": "pwd >created; echo export LATE=yes >>~/.profile"}`)
	w.Write("project/.devcontainer/api/compose.yaml", `services:
  app: {image: base, volumes: [../..:/src], links: [db:linked]}
  db: {extends: {service: app}, links: !reset [], volumes: !reset [], command: httpd -f -p 8000 -h /etc, healthcheck: {test: "nc 127.0.0.1 8000 </dev/null"},
    hostname: pg, container_name: shop-db, networks: {default: {aliases: [db.example.test]}}}`)
	w.Write("project/api/test.sh", `cat created; pwd; echo $PROBED $LATE $REMOTE $GIVEN; echo $PATH | grep -q /usr/local/bin || echo lost
		for name in db pg shop-db db.example.test linked app; do wget -qO- http://$name:8000/group | grep -q dev && echo $name; done | xargs`)
	w.Start("qubicle run --devcontainer -- true").Exits(125, "several dev containers: api, plain", "--devcontainer=NAME")
	w.Start("qubicle run --devcontainer=web -- true").Exits(125, "no dev container web", "api, plain")
	harness.Equal(t, w.Sh(`qubicle run --devcontainer=plain -- sh -c 'echo "<$PROBED>"; pwd; ls /workspaces/project/api'`), "<>\n"+w.Path("project")+"\ntest.sh\n")
	const want = "/src/api\n/src/api\nyes yes json flag\ndb pg shop-db db.example.test linked app\n"
	harness.Equal(t, w.Sh("qubicle run --devcontainer=api --env GIVEN=flag -- sh test.sh"), want)
	harness.Equal(t, w.Sh("qubicle resume --env GIVEN=flag -- sh test.sh"), want)
	harness.Equal(t, w.Sh("qubicle apply >&2; cat api/created"), "/src/api\n")
	harness.Equal(t, w.Sh(`qubicle run --devcontainer=api --check 'test -e api/test.sh' --apply -- mv created moved >&2; ls api`), "moved\ntest.sh\n")
	nothingIsLeft(w)
}

// The runtime is slow here, so that the client is killed after it has made the container and before it has started it.
func TestNoContainerOutlivesAKilledClient(t *testing.T) {
	w := newWorld(t)
	w.Image("base", "")
	w.Write("home/runtime", `#!/bin/sh
		runc "$@" || exit
		case " $* " in *" create "*) touch `+w.Path("home/created")+`; sleep 5 ;; esac`)
	w.Sh("chmod +x ~/runtime")
	w.Configure("[profile.default]\nruntime = \"" + w.Path("home/runtime") + "\"\n")
	p := w.Start("qubicle run --image base -- true")
	w.Until("test -e ~/created")
	harness.Must(t, syscall.Kill(p.Descendant("--preserve-fds"), syscall.SIGKILL))
	p.Exits(125, "podman was killed")
	nothingIsLeft(w)
	w.Until(`! runc --root $XDG_RUNTIME_DIR/runc list | grep -E 'created|running' && ! pgrep -f "[c]onmon.*$HOME"`)
}
