package runproto

import "qubicle/internal/exact"

// PatchCommand is the argument that makes this program turn a patch into a Work. The
// host runs it in a sandbox, and sends it a PatchRequest and then the patch.
const PatchCommand = "_patch"

// PatchRequest says what a patch is to be applied to.
type PatchRequest struct {
	Manifest Manifest `json:"manifest"`
	Limits   Limits   `json:"limits"`
	// Store is where the sandbox finds the objects of the manifest.
	Store string `json:"store"`
	// Subfolder is the folder that the patch's paths start from.
	Subfolder exact.String `json:"subfolder"`
}

// StagedCommand is the argument that makes the guest's program read a StagedRequest.
const StagedCommand = "_staged"

// StagedRequest asks for what git has recorded in the workspace of qubicle exec.
type StagedRequest struct {
	// Manifest has the user's HEAD and branches, and their index as its Tree.
	Manifest Manifest `json:"manifest"`
}
