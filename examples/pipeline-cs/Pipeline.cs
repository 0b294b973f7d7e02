// A simulated ultrasound inspection: probes send shots over loopback TCP, receivers parse and focus them into one shared
// volume, and the main thread displays it at 60 Hz. It has three problems, which `--fixed` cures.
using System.Diagnostics;
using System.Globalization;
using System.Net;
using System.Net.Sockets;
using System.Runtime.InteropServices;

static class Pipeline
{
    const int Probes = 4, Samples = 2048;
    static readonly object volumeLock = new();
    static readonly ulong[] volume = new ulong[256];
    static int active = Probes;
    static bool isFixed;

    static void SendShots(Socket socket, int probe, int shots)
    {
        var shot = new ushort[Samples];
        for (int n = 0; n < shots; n++)
        {
            for (int i = 0; i < Samples; i++) shot[i] = (ushort)((probe + 31 * n + i) * 40503 >> 4 & 0xfff);
            socket.Send(MemoryMarshal.AsBytes(shot.AsSpan()));
        }
        socket.Dispose();
    }

    static void ParseShot(ushort[] wire, ushort[] echo)
    {
        var samples = isFixed ? null : new LinkedList<object>();
        for (int i = 0; i < Samples; i++)
        {
            echo[i] = (ushort)Math.Abs(wire[i] - 2048);
            samples?.AddLast(echo[i]);
        }
    }

    static ulong Focus(ushort[] echo)
    {
        ulong energy = 0;
        for (int delay = 0; delay < 40; delay++)
            for (int i = delay; i < Samples; i++) energy += (ulong)(echo[i] * echo[i - delay]);
        return energy;
    }

    static void MergeShot(ushort[] echo)
    {
        ulong energy = isFixed ? Focus(echo) : 0;
        lock (volumeLock) volume[echo[0] % volume.Length] += isFixed ? energy : Focus(echo);
    }

    static void ReceiveShots(Socket socket)
    {
        using var stream = new NetworkStream(socket, ownsSocket: true);
        ushort[] wire = new ushort[Samples], echo = new ushort[Samples];
        while (stream.ReadAtLeast(MemoryMarshal.AsBytes(wire.AsSpan()), 2 * Samples, throwOnEndOfStream: false) > 0)
        {
            ParseShot(wire, echo);
            MergeShot(echo);
        }
        Interlocked.Decrement(ref active);
    }

    static ulong DrawFrame()
    {
        lock (volumeLock) return volume.Aggregate((sum, cell) => sum + cell);
    }

    static void ExportReport() => Thread.Sleep(250); // an archive slow to acknowledge

    static void DisplayLoop()
    {
        for (int frame = 0; Volatile.Read(ref active) > 0; frame++)
        {
            long start = Stopwatch.GetTimestamp();
            DrawFrame();
            if (frame % 20 == 5 && isFixed) new Thread(ExportReport) { IsBackground = true }.Start();
            else if (frame % 20 == 5) ExportReport();
            Thread.Sleep(Math.Max(1, 16 - (int)Stopwatch.GetElapsedTime(start).TotalMilliseconds));
        }
    }

    static void Main(string[] args)
    {
        isFixed = args.Contains("--fixed");
        double scale = double.Parse(args.FirstOrDefault(word => word != "--fixed", "1"), CultureInfo.InvariantCulture);
        using var listener = new TcpListener(IPAddress.Loopback, 0);
        listener.Start();
        for (int nth = 0; nth < Probes; nth++)
        {
            var (probe, sender) = (nth, new Socket(SocketType.Stream, ProtocolType.Tcp));
            sender.Connect(listener.LocalEndpoint);
            var receiver = listener.AcceptSocket();
            new Thread(() => SendShots(sender, probe, (int)(4000 * scale))) { Name = "probe" }.Start();
            new Thread(() => ReceiveShots(receiver)) { Name = "receiver" }.Start();
        }
        DisplayLoop();
        Console.WriteLine($"checksum {DrawFrame()}");
    }
}
