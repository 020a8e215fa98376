//go:build engines

package kubernetes

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/spdystream"

	"qubicle/test/harness"
)

// node stands in for the scheduler, the kubelet and the network plugin. It runs each pod with Podman, as
// the pod's specification says. A pod's node selector chooses how the node behaves.
type node struct {
	*cluster
	// pods has each pod that it has seen, by name. endedBy has the reason for those that it has ended.
	pods, endedBy sync.Map
	running       sync.WaitGroup
	// Log has all that the pods' first processes have written, as a node's log would.
	Log harness.Buffer
}

type object = map[string]any

type pod struct {
	Metadata struct{ Name, DeletionTimestamp string }
	Spec     struct {
		NodeSelector    map[string]string
		SecurityContext struct{ RunAsUser int }
		Containers      []struct {
			Image   string
			Command []string
			Env     []struct {
				Name, Value string
				ValueFrom   struct{ FieldRef struct{ FieldPath string } }
			}
			VolumeMounts []struct{ MountPath string }
		}
	}
}

func startNode(c *cluster) *node {
	n := &node{cluster: c}
	kubelet := httptest.NewTLSServer(http.HandlerFunc(n.serveExec))
	c.request("POST", "nodes", object{"metadata": object{"name": "node"}, "status": object{
		"addresses":       []object{{"type": "InternalIP", "address": "127.0.0.1"}},
		"daemonEndpoints": object{"kubeletEndpoint": object{"Port": kubelet.Listener.Addr().(*net.TCPAddr).Port}},
	}}).Close()
	c.w.Write("resolv.conf", "nameserver 10.96.0.10\n")
	c.w.Sh("chmod 644 ../resolv.conf")
	events := c.request("GET", "namespaces/qubicle/pods?watch=1&resourceVersion=0&timeoutSeconds=3600", nil)
	n.running.Go(func() {
		defer events.Close()
		for decoder := json.NewDecoder(events); ; {
			var event struct {
				Message string
				Object  pod
			}
			if decoder.Decode(&event) != nil {
				return
			} else if event.Object.Metadata.Name == "" {
				c.w.T.Errorf("the node cannot watch pods: %s", event.Message)
				return
			}
			p := event.Object
			if _, seen := n.pods.LoadOrStore(p.Metadata.Name, p); !seen {
				n.running.Go(func() { n.run(p) })
			} else if _, ending := n.endedBy.Load(p.Metadata.Name); p.Metadata.DeletionTimestamp != "" && !ending {
				n.endedBy.Store(p.Metadata.Name, object{})
				n.running.Go(func() {
					_ = c.w.Command("podman kill $1", p.Metadata.Name).Run()
					c.request("DELETE", "namespaces/qubicle/pods/"+p.Metadata.Name, object{"gracePeriodSeconds": 0}).Close()
				})
			}
		}
	})
	c.w.T.Cleanup(func() {
		_ = c.w.Command("podman kill --all").Run()
		kubelet.Close()
		n.running.Wait()
	})
	return n
}

func (n *node) report(p pod, status object) {
	n.request("PATCH", "namespaces/qubicle/pods/"+p.Metadata.Name+"/status", object{"status": status}).Close()
}

func containerIs(phase, state string, details object) object {
	return object{"phase": phase, "containerStatuses": []object{{"name": "guest", "image": "", "imageID": "", "state": object{state: details}}}}
}

func (n *node) run(p pod) {
	name, container := p.Metadata.Name, p.Spec.Containers[0]
	if p.Spec.NodeSelector["room"] == "none" {
		n.report(p, object{"conditions": []object{{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes are available: 1 Insufficient memory."}}})
		return
	}
	n.request("POST", "namespaces/qubicle/pods/"+name+"/binding", object{"metadata": object{"name": name}, "target": object{"kind": "Node", "name": "node"}}).Close()
	if p.Spec.NodeSelector["registry"] == "busy" {
		n.report(p, containerIs("Pending", "waiting", object{"reason": "ErrImagePull", "message": "pull QPS exceeded"}))
		n.report(p, containerIs("Pending", "waiting", object{"reason": "ImagePullBackOff"}))
		time.Sleep(2 * time.Second)
	}
	api, network := "127.0.0.1", "none"
	switch p.Spec.NodeSelector["policy"] {
	case "ignored":
		network = "host"
	case "api-only": // only the API is out of reach
		api, network = "192.0.2.1", "host"
	}
	args := []string{
		"--name=" + name, "--network=" + network, fmt.Sprintf("--user=%d:%[1]d", p.Spec.SecurityContext.RunAsUser), "--volume=" + n.w.Path("resolv.conf") + ":/etc/resolv.conf:ro",
		"--env=KUBERNETES_SERVICE_HOST=" + api, "--env=KUBERNETES_SERVICE_PORT=" + n.port,
	}
	for _, variable := range container.Env {
		if variable.ValueFrom.FieldRef.FieldPath == "status.hostIP" {
			variable.Value = "192.0.2.1"
		}
		args = append(args, "--env="+variable.Name+"="+variable.Value)
	}
	for i, mount := range container.VolumeMounts { // an emptyDir belongs to root, and all may write it
		args = append(args, fmt.Sprintf("--volume=%s/volumes/%s/%d:%s", n.w.Dir, name, i, mount.MountPath))
	}
	const podman = `podman --runtime=runc`
	create := n.w.Command(`mkdir -p -m 777 ../volumes/$1/{0,1,2,3}; shift
		`+podman+` run --detach --pull=never --cap-drop=ALL --security-opt=no-new-privileges --read-only --read-only-tmpfs=false --entrypoint= --log-driver=k8s-file "$@"`,
		slices.Concat([]string{name}, args, []string{container.Image}, container.Command)...)
	if output, err := create.CombinedOutput(); err != nil {
		n.report(p, containerIs("Pending", "waiting", object{"reason": "ErrImagePull", "message": string(output)}))
		return
	}
	n.report(p, containerIs("Running", "running", object{}))
	wait := n.w.Command(`pid=$(podman inspect --format {{.State.Pid}} $1) # it is 0 if the pod has already ended
		test $pid = 0 || tail --pid $pid -s 0.2 -f /dev/null # podman wait would poll far more heavily
		status=$(podman wait $1); podman logs $1; podman rm $1 >/dev/null; podman unshare rm -rf ../volumes/$1; exit $status`, name)
	wait.Stdout, wait.Stderr = &n.Log, &n.Log
	status := containerIs("Succeeded", "terminated", object{"reason": "Completed", "exitCode": 0})
	if wait.Run() != nil {
		status = containerIs("Failed", "terminated", object{"reason": "Error", "exitCode": 1})
	}
	if why, ended := n.endedBy.Load(name); ended {
		status = why.(object)
	}
	n.report(p, status)
}

// end kills a pod, and then reports status.
func (n *node) end(name string, status object) {
	n.endedBy.Store(name, status)
	_ = n.w.Command("podman kill $1", name).Run()
}

// serveExec is the kubelet's side of kubectl exec, which the API server reaches over SPDY.
func (n *node) serveExec(w http.ResponseWriter, r *http.Request) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: v4.channel.k8s.io\r\n\r\n")
	session, err := spdystream.NewConnection(conn, true)
	if err != nil {
		return
	}
	opened := make(chan *spdystream.Stream, 4)
	go session.Serve(func(stream *spdystream.Stream) {
		_ = stream.SendReply(http.Header{}, false)
		opened <- stream
	})
	streams := map[string]*spdystream.Stream{}
	for range 4 {
		select {
		case stream := <-opened:
			streams[stream.Headers().Get("streamType")] = stream
		case <-session.CloseChan():
			return
		}
	}
	cmd := n.w.Command(`exec podman --runtime=runc exec --interactive "$@"`, append([]string{strings.Split(r.URL.Path, "/")[3]}, r.URL.Query()["command"]...)...)
	cmd.Stdout, cmd.Stderr = streams["stdout"], streams["stderr"]
	stdin, _ := cmd.StdinPipe()
	go func() {
		_, _ = io.Copy(stdin, streams["stdin"])
		stdin.Close()
	}()
	result := object{"status": "Success"}
	if cmd.Run() != nil {
		causes := []object{{"reason": "ExitCode", "message": fmt.Sprint(cmd.ProcessState.ExitCode() & 0xff)}}
		result = object{"status": "Failure", "reason": "NonZeroExitCode", "details": object{"causes": causes}}
	}
	_ = json.NewEncoder(streams["error"]).Encode(result)
	for _, stream := range streams {
		stream.Close()
	}
	session.Close()
}
