//go:build engines

package vm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestEngineDockerInAVM(t *testing.T) {
	w := harness.NewWorld(t)
	w.WithPodman()
	registry := w.WithRegistry()
	image := registry.Publish("tiny")
	internet := w.WithInternet()
	site := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprintln(out, "served") }))
	defer site.Close()
	internet.Route("example.com:80", site.Listener.Addr().String())
	internet.Configure(fmt.Sprintf("allow = [\"example.com:80\", %q]", registry.Address))
	w.Sh(`printf '%s\n' "$1" >>$CONFIG`, strings.TrimPrefix(fmt.Sprintf(emulated, "docker = true"), "[profile.default]\n"))
	w.Env = append(w.Env, "PATH="+harness.Stage+"/bin:"+harness.DockerPrograms+":/usr/bin:/bin")
	w.Start("qubicle run -- true").Exits(125, "add --no-sandbox")
	w.Start("qubicle run --layer container --no-sandbox -- true").Exits(125, "use --layer vm")

	w.Write("project/Dockerfile", "FROM "+image+"\nRUN wget -qO /etc/page http://example.com\nENTRYPOINT []\n")
	w.Write("project/compose.yaml", "services:\n  web: {image: app, command: httpd -f -h /etc, stop_signal: SIGKILL}\n"+
		"  test: {image: app, depends_on: [web], command: 'sh -c \"until wget -qO- http://web/page; do sleep 1; done; wget -qO- http://other.example.com; true\"'}\n")
	// The last part is another qubicle, of a user who has only that Docker, whose daemon is root.
	w.Write("project/test.sh", `docker build -q -t app . >&2; docker-compose run -T --rm test </dev/null
		for name in qubicle qubicle-guest qubicle-gateway; do install -D -t /programs "$(command -v $name)"; done
		mkdir -p /home/user/.config/qubicle /home/user/project; cd /home/user/project; chmod 666 "${DOCKER_HOST#unix://}"
		printf '[profile.default]\nengine = "docker"\nimage = "app"\npids = 300\n' >../.config/qubicle/config.toml; chown -R 2000:2000 ..
		inner() { setpriv --reuid 2000 --regid 2000 --clear-groups env -i HOME=/home/user PATH="$PATH" DOCKER_HOST="$DOCKER_HOST" /programs/qubicle "$@"; }
		inner run -- id -u; inner run --no-sandbox --apply -- sh -c 'id -u >f; chmod 600 f'; cat f; stat -c %u f; inner show | grep -o 'limits by Docker'`)
	p := w.Start("qubicle run --no-sandbox -- sh -e test.sh")
	p.Exits(0, "denied  other.example.com:80")
	harness.Equal(t, p.Stdout.String(), "served\n2000\n0\n2000\nlimits by Docker\n")
}
