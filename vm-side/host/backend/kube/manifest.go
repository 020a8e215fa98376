package kube

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"

	"qubicle/internal/config"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
)

type object = map[string]any

// user is the pod's user and group, which the image also has.
const user = 1000

// manifest returns a pod that the restricted level of Pod Security admits. Nothing of the project or the command is in it.
func manifest(name string, profile config.Profile) ([]byte, error) {
	settings := profile.Kubernetes
	resources := object{}
	for resource, amount := range map[string]int64{"memory": int64(profile.Memory), "ephemeral-storage": int64(profile.Disk)} {
		if amount > 0 {
			resources[resource] = strconv.FormatInt(amount, 10)
		}
	}
	if profile.CPUs > 0 {
		resources["cpu"] = fmt.Sprintf("%.0fm", 1000*profile.CPUs)
	}
	var volumes, mounts []object
	for i, dir := range []string{runproto.Workspace, runproto.BareHome, "/tmp", "/var/tmp"} {
		volume := "folder-" + strconv.Itoa(i)
		volumes, mounts = append(volumes, object{"name": volume, "emptyDir": object{}}), append(mounts, object{"name": volume, "mountPath": dir})
	}
	spec := object{
		"restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
		"activeDeadlineSeconds":        int64(math.Ceil(time.Duration(settings.Deadline).Seconds())),
		"automountServiceAccountToken": false, "enableServiceLinks": false,
		"nodeSelector": settings.NodeSelector, "volumes": volumes,
		"securityContext": object{
			"runAsNonRoot": true, "runAsUser": user, "runAsGroup": user, "fsGroup": user, "seccompProfile": object{"type": "RuntimeDefault"},
		},
		"containers": []object{{
			"name": containerName, "image": settings.Image, "command": command(runproto.PodCommand, profile), "workingDir": "/",
			"env":             []object{{"name": "HOME", "value": runproto.BareHome}, {"name": runproto.NodeVariable, "valueFrom": object{"fieldRef": object{"fieldPath": "status.hostIP"}}}},
			"resources":       object{"requests": resources, "limits": resources},
			"volumeMounts":    mounts,
			"securityContext": object{"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": object{"drop": []string{"ALL"}}},
		}},
	}
	if settings.RuntimeClass != "" {
		spec["runtimeClassName"] = settings.RuntimeClass
	}
	return json.Marshal(object{
		"apiVersion": "v1", "kind": "Pod", "spec": spec,
		"metadata": object{
			"name": name, "labels": object{"app.kubernetes.io/managed-by": "qubicle"},
			// An autoscaler must not move a run, and a service mesh must not give it a network.
			"annotations": object{
				"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true",
				"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled",
			},
		},
	})
}

func command(argument string, profile config.Profile) []string {
	settings := runproto.Pod{Profile: profile.Name, Silence: time.Duration(profile.Kubernetes.Heartbeat), Unreachable: config.Strings(profile.Kubernetes.Unreachable)}
	encoded, _ := json.Marshal(settings) // it holds only text and a number
	return []string{sandbox.Guest, argument, string(encoded)}
}
