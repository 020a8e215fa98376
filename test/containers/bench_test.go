package containers

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func BenchmarkContainer(b *testing.B) {
	w := harness.NewWorld(b)
	w.WithOverlayStorage()
	w.WithPodman()
	w.PostgresImage("large")
	w.Configure("[profile.default]\nlocal_images = [\"large\"]\n")
	w.Write(devcontainerJSON, `{"build": {"dockerfile": "Dockerfile"}, "remoteUser": "dev"}`)
	w.Write("project/.devcontainer/Dockerfile", "FROM large\nRUN touch /built\n")
	w.Sh("git init -q; git add .; git commit -qm one; qubicle run --image large -- true; qubicle run --devcontainer -- true")
	bare := w.DirectCommand("podman", "--runtime=runc", "run", "--rm", "--network=none", "--entrypoint=", "large", "true")
	b.Run("beside_podman_run", func(b *testing.B) {
		harness.Compare(b, 21, w.DirectCommand("qubicle", "run", "--image", "large", "--", "true"), bare)
	})
	// What remains if packing, checking out and collecting cost nothing.
	b.Run("without_a_project_beside_podman_run", func(b *testing.B) {
		harness.Compare(b, 21, w.DirectCommand("qubicle", "run", "--image", "large", "--workspace", "none", "--", "true"), bare)
	})
	b.Run("unchanged_dev_container_beside_podman_run", func(b *testing.B) {
		builds := 0
		harness.Compare(b, 21, func() { builds += strings.Count(w.Sh("qubicle run --devcontainer -- true 2>&1"), "building") }, bare)
		b.ReportMetric(float64(builds), "builds")
	})
}
