package lifecycle

import (
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// visitFields calls visit for each field of a record, at any depth. It does not go into a
// time or through a pointer, and gives an empty list one element.
func visitFields(path string, v reflect.Value, visit func(path string, field reflect.Value)) {
	switch {
	case v.Kind() == reflect.Slice:
		if v.Len() == 0 {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		}
		visitFields(path+"[0]", v.Index(0), visit)
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for field, value := range v.Fields() {
			visitFields(path+"."+field.Name, value, visit)
		}
	default:
		visit(path, v)
	}
}

// change gives a field another value.
func change(t *testing.T, path string, field reflect.Value) {
	t.Helper()
	switch {
	case field.Kind() == reflect.Bool:
		field.SetBool(!field.Bool())
	case field.Kind() == reflect.String && field.String() == "":
		field.SetString("192.0.2.1") // Restore drops an address that is not valid.
	case field.Kind() == reflect.String:
		field.SetString(field.String() + "0")
	case field.CanInt():
		field.SetInt(field.Int() + 1)
	case field.CanUint():
		field.SetUint(field.Uint() + 1)
	case field.Kind() == reflect.Pointer:
		field.Set(reflect.New(field.Type().Elem()))
	case field.Type() == reflect.TypeFor[time.Time]():
		field.Set(reflect.ValueOf(field.Interface().(time.Time).Add(time.Hour)))
	default:
		t.Fatalf("%s: this test cannot change a %v yet", path, field.Type())
	}
}

// fullRecord returns a record in which no field is zero.
func fullRecord(t *testing.T) *Record {
	t.Helper()
	r := &Record{}
	visitFields("Record", reflect.ValueOf(r).Elem(), func(path string, field reflect.Value) { change(t, path, field) })
	return r
}

func TestEveryFieldOfTheRecordIsRestoredAndSavedAgain(t *testing.T) {
	want := fullRecord(t)
	got := Restore(Config{Boot: want.Boot}, Time{}, fullRecord(t)).record()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("Restore or Pod.record misses a field (-restored +saved):\n%s", diff)
	}
}

func TestAChangeOfAnyFieldOfTheRecordIsNoticed(t *testing.T) {
	r := fullRecord(t)
	p := Restore(Config{Boot: r.Boot}, Time{}, r)
	// The pod may share these lists with the record that it was restored from.
	r.Transitions = []ConditionTransition{r.Transitions[0]}
	r.IPs, r.HostIPs = []string{r.IPs[0]}, []string{r.HostIPs[0]}

	visitFields("Record", reflect.ValueOf(r).Elem(), func(path string, field reflect.Value) {
		if !p.matches(r) {
			t.Fatalf("before %s is changed, the pod does not match its own record", path)
		}
		old := reflect.ValueOf(field.Interface())
		change(t, path, field)
		if p.matches(r) {
			t.Errorf("Pod.matches misses %s, so a change of it alone would not be saved", path)
		}
		field.Set(old)
	})
}
