package harness

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
)

// withLibraries copies programs, and the libraries that they load, to the same paths below the current folder.
const withLibraries = `add() { for p; do cp -rL --parents $p $(ldd $p 2>/dev/null | grep -o '/[^ ]*') .; done; }
	`

// Image makes an image from ~/root, which script changes in a copy. There, add PROGRAM... copies
// programs of this machine. Changes are options of podman import. It needs WithPodman.
func (w *World) Image(name, script string, changes ...string) {
	w.T.Helper()
	w.Sh(withLibraries+`name=$1; shift; rm -rf ../image; cp -a ~/root ../image; cd ../image
		mkdir -p -m 1777 tmp var/tmp; mkdir -p root home/dev
		printf '%s\n' root:x:0:0::/root:/bin/sh dev:x:1234:1234::/home/dev:/bin/sh postgres:x:999:999::/tmp:/bin/sh _apt:x:42:65534::/:/bin/false >etc/passwd
		printf '%s\n' root:x:0: dev:x:1234: postgres:x:999: >etc/group
		`+script+`
		chmod -R a+rX .; tar -c --owner=0 --group=0 . | podman import -q --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' "$@" - "$name"`, append([]string{name}, changes...)...)
}

// PostgresImage makes an image of this machine's PostgreSQL that starts as the official one does.
func (w *World) PostgresImage(name string) {
	w.Image(name, `bin=$(dirname "$(ls /usr/lib*/p*sql/*/bin/postgres | tail -n 1)")
		add $bin/{postgres,initdb,pg_ctl,psql,pg_isready} $bin/../lib/{plpgsql,dict_snowball}.so
		cp -rL --parents /usr/share/postgresql/*/{*.*,extension/plpgsql*,timezonesets,tsearch_data} /usr/share/zoneinfo/UTC .
		mkdir -p usr/local/bin; mkdir -p -m 1777 var/run/postgresql; ln -s $bin/{postgres,initdb,pg_ctl,psql,pg_isready} usr/local/bin
		cat >bin/start <<-'END'
			#!/bin/sh -e
			test "$(id -u)" != 0 || exec su postgres -c "PATH=$PATH start"
			export PGDATA=/tmp/data; echo "$POSTGRES_PASSWORD" >/tmp/password
			initdb --no-sync --auth-host=scram-sha-256 --auth-local=trust --pwfile=/tmp/password
			for f in /init/*.sql; do test ! -e "$f" || postgres --single postgres <"$f"; done
			exec postgres
		END
		chmod +x bin/start`, "--change=ENTRYPOINT [\"start\"]", "--change=EXPOSE 5432")
}

// AptRepository serves a Debian repository with the package hello, whose installation adds a user's
// file and deletes /etc/name. It returns the line for sources.list, and the server's address.
func (w *World) AptRepository(requests *Buffer) (source, address string) {
	w.Sh(`mkdir -p ../apt ../hello/{DEBIAN,usr/bin}; cd ../hello; chmod -R a+rX .
		printf 'Package: qubicle-hello\nVersion: 1\nArchitecture: all\nMaintainer: Tester <tester@example.com>\nDescription: test\n' >DEBIAN/control
		printf '#!/bin/sh\necho hello\n' >usr/bin/hello; printf '#!/bin/sh -e\nmkdir -m 700 /var/hello; chown 77:77 /var/hello; rm -f /etc/name /etc/issue\n' >DEBIAN/postinst
		chmod 755 usr/bin/hello DEBIAN/postinst; dpkg-deb --root-owner-group -Znone -b . ../apt/hello.deb; cd ../apt
		{ dpkg-deb -f hello.deb; printf 'Filename: hello.deb\nSize: %s\nSHA256: %s\n' $(stat -c %s hello.deb) $(sha256sum hello.deb | cut -c-64); } >Packages`)
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		_, _ = requests.Write([]byte(r.URL.Path + "\n"))
		http.ServeFile(out, r, w.Path("apt/"+path.Base(r.URL.Path)))
	}))
	w.T.Cleanup(server.Close)
	return "deb [trusted=yes] " + server.URL + " ./", server.Listener.Addr().String()
}

// Registry is a container registry on loopback. Like a public one, it wants an anonymous token.
type Registry struct {
	w       *World
	Address string
	// Requests has the path of each request that was served.
	Requests Buffer
}

// WithRegistry starts a Registry.
func (w *World) WithRegistry() *Registry {
	registry := &Registry{w: w}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		name, file := strings.TrimPrefix(path.Dir(path.Dir(r.URL.Path)), "/v2/"), strings.TrimPrefix(path.Base(r.URL.Path), "sha256:")
		switch {
		case r.URL.Path == "/token":
			_, _ = out.Write([]byte(`{"token": "anonymous"}`))
			return
		case r.Header.Get("Authorization") != "Bearer anonymous":
			out.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test",scope="repository:`+name+`:pull"`)
			out.WriteHeader(http.StatusUnauthorized)
			return
		case strings.Contains(r.URL.Path, "/manifests/"):
			var manifest struct{ MediaType string }
			text, _ := os.ReadFile(w.Path("registry/" + name + "/manifest.json"))
			_ = json.Unmarshal(text, &manifest)
			out.Header().Set("Content-Type", manifest.MediaType)
			file = "manifest.json"
		}
		_, _ = registry.Requests.Write([]byte(r.URL.Path + "\n"))
		http.ServeFile(out, r, w.Path("registry/"+name+"/"+file))
	}))
	w.T.Cleanup(server.Close)
	registry.Address = server.Listener.Addr().String()
	return registry
}

// Publish moves one of Podman's images into the registry, and returns its name there.
func (r *Registry) Publish(image string) string {
	r.w.Sh(`mkdir -p ../registry; podman push -q --format=v2s2 "$1" dir:../registry/"$1"; podman rmi "$1"`, image)
	return r.Address + "/" + image
}

// PublishFeature publishes a dev container feature, and returns its name.
func (r *Registry) PublishFeature(name, description, script string) string {
	r.w.Write("feature/devcontainer-feature.json", description)
	r.w.Write("feature/install.sh", "#!/bin/sh -e\n"+script)
	r.w.Sh(`mkdir -p ../registry/"$1"; cd ../registry/"$1"; tar -cf layer -C ../../feature .; sum=$(sha256sum layer | cut -c-64); mv layer $sum
		echo "{\"mediaType\": \"application/vnd.oci.image.manifest.v1+json\", \"layers\": [{\"digest\": \"sha256:$sum\"}]}" >manifest.json`, name)
	return r.Address + "/" + name + ":1"
}

// DockerPrograms is where scripts/setup unpacks Docker, so that no daemon is started on this machine.
const DockerPrograms = "/opt/qubicle-test/docker/usr/bin:/opt/qubicle-test/docker/usr/sbin"

// WithOverlayStorage comes before WithPodman. Podman 4 would otherwise copy an image for each container.
func (w *World) WithOverlayStorage() {
	w.Write("home/.config/containers/storage.conf", "[storage]\ndriver = \"overlay\"\n")
}
