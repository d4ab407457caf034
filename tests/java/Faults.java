/** Starts MPI inside a Java machine, which then takes SIGSEGV on purpose: for null pointers and for its stack's end. */
public class Faults {
    static native void start();
    static native void end();

    static int first(int[] array) { return array[0]; }
    static int recurse(int depth) { return recurse(depth + 1) + 1; }

    public static void main(String[] args) {
        System.load(args[0]);
        start();
        int caught = 0;
        for (int i = 1; i <= 1000000; i++) {
            try { first(i % 100000 == 0 ? null : new int[1]); } catch (NullPointerException error) { caught++; }
        }
        try { recurse(0); } catch (StackOverflowError error) { caught++; }
        end();
        System.out.println("caught " + caught);
    }
}
