package maps

import "github.com/xdplimit/xdplimit/maps/compiler"

// upgradeOrigins converts what the first release stored, as a manifest is read. That release kept the applied
// file in a note. It also knew a policy only by its Hash, which changes when a list is refreshed,
// so the WrittenHash is filled in wherever the manifest still has that policy.
func (m *Maps) upgradeOrigins(manifest *Manifest) {
	file := &manifest.Current.Origin.File
	if file.Path == "" {
		_ = GetJSON(m.store, NotePrefix+"applied", file) // most limiters have none
	}
	for _, g := range manifest.generations() {
		if origin := &g.Origin; origin.Written == "" && origin.Hash != "" && origin.Hash == g.Policy.Hash() {
			origin.Written = g.Policy.WrittenHash()
		}
		if (file.Digest != "" || !file.Time.IsZero()) && file.Hash == g.Policy.Hash() {
			*file = compiler.AppliedFile{Path: file.Path, Hash: g.Policy.WrittenHash(), Agents: file.Agents}
		}
	}
}
