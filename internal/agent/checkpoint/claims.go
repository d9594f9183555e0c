package checkpoint

import (
	"cmp"
	"encoding/json"
	"hash/crc32"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelet/keelet/internal/core/claims"
)

type claimsFile struct {
	Data     string
	Checksum uint32
}

type claimsState struct {
	Kind       string       `json:"kind"`
	APIVersion string       `json:"apiVersion"`
	Claims     []claimEntry `json:"ClaimInfoStateList"`
}

type claimEntry struct {
	ClaimUID             types.UID
	ClaimName, Namespace string
	PodUIDs              map[types.UID]struct{}
	DriverState          map[string]driverEntry
}

type driverEntry struct{ Devices []deviceEntry }

type deviceEntry struct {
	PoolName, DeviceName       string
	ShareID                    *string
	RequestNames, CDIDeviceIDs []string
}

func decodeClaims(text []byte) (all []claims.Stored, _ error) {
	var (
		file  claimsFile
		state claimsState
	)
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	if crc32.ChecksumIEEE([]byte(file.Data)) != file.Checksum {
		return nil, errChecksum
	}
	if err := json.Unmarshal([]byte(file.Data), &state); err != nil {
		return nil, err
	}
	for _, e := range state.Claims {
		c := claims.Stored{
			Ref:  claims.Ref{UID: e.ClaimUID, Namespace: e.Namespace, Name: e.ClaimName},
			Pods: slices.Sorted(maps.Keys(e.PodUIDs)), Drivers: map[string][]claims.Device{},
		}
		for driver, entry := range e.DriverState {
			c.Drivers[driver] = nil
			for _, d := range entry.Devices {
				c.Drivers[driver] = append(c.Drivers[driver], claims.Device{
					Pool: d.PoolName, Name: d.DeviceName, ShareID: *cmp.Or(d.ShareID, new("")), Requests: d.RequestNames, CDI: d.CDIDeviceIDs,
				})
			}
		}
		all = append(all, c)
	}
	return all, nil
}

// SaveClaims replaces the file of claims.
func (f Files) SaveClaims(all []claims.Stored) error { return write(f.claims(), encodeClaims(all)) }

func encodeClaims(all []claims.Stored) []byte {
	state := claimsState{Kind: "DRACheckpoint", APIVersion: "checkpoint.dra.kubelet.k8s.io/v1"}
	for _, c := range all {
		e := claimEntry{ClaimUID: c.UID, ClaimName: c.Name, Namespace: c.Namespace, PodUIDs: map[types.UID]struct{}{}, DriverState: map[string]driverEntry{}}
		for _, pod := range c.Pods {
			e.PodUIDs[pod] = struct{}{}
		}
		for driver, devices := range c.Drivers {
			var entry driverEntry
			for _, d := range devices {
				device := deviceEntry{PoolName: d.Pool, DeviceName: d.Name, RequestNames: d.Requests, CDIDeviceIDs: d.CDI}
				if d.ShareID != "" {
					device.ShareID = &d.ShareID
				}
				entry.Devices = append(entry.Devices, device)
			}
			e.DriverState[driver] = entry
		}
		state.Claims = append(state.Claims, e)
	}
	data := encode(state)
	return encode(claimsFile{string(data), crc32.ChecksumIEEE(data)})
}
