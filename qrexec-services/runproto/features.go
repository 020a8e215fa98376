package runproto

import "slices"

// Feature is something that a release added to the protocol. The first release lists none.
type Feature string

// Features is what one side can do.
type Features []Feature

// The features.
const (
	// FeatureLive means that the caller opens StreamOperation, and the guest serves it.
	// The caller then asks for each checkpoint, and the guest answers terminal queries.
	FeatureLive Feature = "live"
	// FeatureKeep means that the guest honours Request.Keep and Request.Restore.
	FeatureKeep Feature = "keep"
	// FeatureRedial means that the guest may open StreamGateway and StreamVault again
	// when a call has ended.
	FeatureRedial Feature = "redial"
)

// Supported are the features of this release, as a caller and as a guest.
var Supported = Features{FeatureLive, FeatureKeep, FeatureRedial}

// Has reports whether the list holds feature.
func (f Features) Has(feature Feature) bool { return slices.Contains(f, feature) }
