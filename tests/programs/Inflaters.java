import java.util.ArrayList;
import java.util.zip.Inflater;

/** Inflaters leak|cache WARM_UP_CALLS: keeps 200 Inflaters a second, or only the last 100. */
public class Inflaters {
    static final ArrayList<Inflater> kept = new ArrayList<>();

    static Inflater open() { return new Inflater(); }
    static void keepOne() { kept.add(open()); }
    static void endOne() { open().end(); }

    public static void main(String[] arguments) throws Exception {
        final boolean leaks = arguments[0].equals("leak");
        for (int i = 0; i < Integer.parseInt(arguments[1]); i++) {
            keepOne();
            kept.remove(0).end();
        }
        System.out.println("ready");
        for (long due = System.nanoTime(); System.in.available() == 0; due += 5_000_000) {
            keepOne();
            endOne();
            if (!leaks && kept.size() > 100)
                kept.remove(0).end();
            Thread.sleep(Math.max(due - System.nanoTime(), 0) / 1_000_000);
        }
    }
}
