package podenv

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// FuzzEnvFile holds that an error quotes nothing of the file, that a value is found where it was
// written, and that what follows a key does not change it.
func FuzzEnvFile(f *testing.F) {
	f.Add("# c\n A='1' # c\nB= x\nKEY='two\nlines'\n", "a\n#b")
	f.Add("KEY=unquoted", "")
	wording := regexp.MustCompile(`^line \d+: (expected KEY='value'|the value must be in single quotes|the quote is not closed|there is text after the closing quote)$`)
	f.Fuzz(func(t *testing.T, text, value string) {
		found, err := parseEnvFile(text, "KEY")
		if err != nil && (found != "" || !wording.MatchString(err.Error())) || found != "" && !strings.Contains(text, "KEY='"+found+"'") {
			t.Errorf("%q gives %q, %v", text, found, err)
		}
		value = strings.ReplaceAll(value, "'", "")
		line, files := "KEY='"+value+"'\n", []string{""}
		if err == nil && !strings.Contains(text, "KEY=") {
			files = append(files, text+"\n")
		}
		for _, before := range files {
			if got, err := parseEnvFile(before+line+text, "KEY"); err != nil || got != value {
				t.Errorf("%q gives %q, %v", before+line+text, got, err)
			}
		}
	})
}

// FuzzResolvConf holds that what is read can be written to a pod's own file, and means the same there.
func FuzzResolvConf(f *testing.F) {
	f.Add("nameserver 10.0.0.1 # c\nsearch a. . b\noptions ndots:2 edns0 ndots:5\n; nameserver x\n")
	f.Fuzz(func(t *testing.T, text string) {
		dns := parseResolvConf(text)
		for _, word := range slices.Concat(dns.Servers, dns.Searches, dns.Options) {
			if fields := strings.Fields(word); len(fields) != 1 || fields[0] != word {
				t.Fatalf("%q gives the word %q", text, word)
			}
		}
		written := "options " + strings.Join(dns.Options, " ") + "\n"
		for _, server := range dns.Servers {
			written += "nameserver " + server + "\n"
		}
		if len(dns.Searches) > 0 {
			written += "search " + strings.Join(dns.Searches, ". ") + ".\n"
		}
		if again := parseResolvConf(written); !reflect.DeepEqual(dns, again) {
			t.Errorf("%+v is read back as %+v", dns, again)
		}
	})
}

// FuzzRedactor holds that a value is hidden wherever it stands in a text.
func FuzzRedactor(f *testing.F) {
	f.Add("hunter2", "the password is ", ".")
	f.Add(strings.Repeat("long", 20)+"tail", "long", "eyJ")
	f.Fuzz(func(t *testing.T, value, before, after string) {
		var r Redactor
		r.Add(slices.Values([][]byte{[]byte(value)}))
		// A value that is a part of the marker, or overlaps it, cannot be told from it.
		if value != strings.TrimSpace(value) || len(value) < minSecret || strings.ContainsAny(value, "\n[]") || strings.Contains(hidden, value) {
			return
		}
		if got := r.Replace(before + value + after); strings.Contains(got, value) {
			t.Errorf("%q is still in %q", value, got)
		}
	})
}
